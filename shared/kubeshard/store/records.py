"""Reads the records that a controller's passes have put into Redis."""

from typing import Any, NamedTuple, TypeVar

import msgspec

from kubeshard.key import scoped
from kubeshard.store.queue import backlog, read_kept
from kubeshard.store.scripts import PREFIX, Store
from kubeshard.view import View, shape_of

S = TypeVar("S", bound=msgspec.Struct)


def read_records(store: Store, cluster: str, controller: str, shape: type[S]) -> dict[str, S]:
    """By key. Records of another shape read as absent."""
    stored = read_kept(store, scoped(cluster, controller), shape_of(shape), "HGETALL") or []
    decode = msgspec.msgpack.Decoder(shape).decode
    return dict(zip(map(bytes.decode, stored[::2]), map(decode, stored[1::2]), strict=True))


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
