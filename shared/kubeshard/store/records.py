"""Reads the records that a controller's passes have put into Redis."""

from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from kubeshard.key import scoped
from kubeshard.store.queue import backlog
from kubeshard.store.scripts import PREFIX, Store
from kubeshard.view import View, shape_of

S = TypeVar("S", bound=msgspec.Struct)


class Records(Generic[S]):
    """Those of one controller in one cluster. Records of another shape read as absent."""

    def __init__(self, store: Store, cluster: str, controller: str, shape: type[S]) -> None:
        self._store = store
        self._lane = scoped(cluster, controller)
        self._shape = shape

    def get(self, name: str) -> S | None:
        stored = self._read("HGET", name)
        return msgspec.msgpack.decode(stored, type=self._shape) if stored else None

    def all(self) -> dict[str, S]:
        stored, decode = self._read("HGETALL") or [], msgspec.msgpack.Decoder(self._shape).decode
        return dict(zip(map(bytes.decode, stored[::2]), map(decode, stored[1::2]), strict=True))

    def _read(self, command: str, *words: str) -> Any:
        readable, answer = self._store.run_with(
            "has_shape",
            {"lane": self._lane, "shape": shape_of(self._shape)},
            (command, f"{PREFIX}kept:{self._lane}", *words),
        )
        return answer if readable else None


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
            records: Records[Any] = Records(store, cluster, view.controller, shape)
            settled = bool(current) and not due[cluster, view.controller]
            found[cluster] = Results(list(records.all().values()), settled)
    return found
