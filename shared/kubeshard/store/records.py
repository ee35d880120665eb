"""Reads the records that a controller's passes have put into Redis."""

from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from kubeshard.fingerprint import shape_of
from kubeshard.key import scoped
from kubeshard.store.queue import backlog, read_kept
from kubeshard.store.scripts import PREFIX, Store
from kubeshard.view import View

S = TypeVar("S", bound=msgspec.Struct)


class StoredRecord(msgspec.Struct, Generic[S], array_like=True, gc=False):
    uid: str
    """The object that the record is about and goes with. Empty if it belongs to the key alone."""
    value: S


def stored_form(shape: type) -> Any:
    return StoredRecord[shape]  # type: ignore[valid-type]


def read_records(store: Store, cluster: str, controller: str, shape: type[S]) -> dict[str, S]:
    """By key. Records of another shape read as absent."""
    stored = read_kept(store, scoped(cluster, controller), shape_of(shape), "HGETALL") or []
    decode = msgspec.msgpack.Decoder(stored_form(shape)).decode
    pairs = zip(stored[::2], stored[1::2], strict=True)
    return {name.decode(): decode(value).value for name, value in pairs}


class Results(NamedTuple):
    values: list[Any]
    current: bool
    """False while the view is being listed, keys are due, or no producer is watching."""


def read_results(url: str, view: View, shape: type) -> dict[str, Results]:
    """By cluster, for those in which a producer feeds the controller's own view."""
    store = Store.as_found(url)
    clusters = sorted(name.decode() for name in store.command("HKEYS", f"{PREFIX}clusters"))
    due, found = backlog(store), {}
    for cluster in clusters:
        name, watch = scoped(cluster, view.name), scoped(cluster, str(view.source))
        fed, current = store.run("view_state", view=name, watch=watch)
        if fed:
            records: dict[str, Any] = read_records(store, cluster, view.controller, shape)
            settled = bool(current) and not due[cluster, view.controller]
            found[cluster] = Results(list(records.values()), settled)
    return found
