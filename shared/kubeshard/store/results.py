"""Reads the results that a controller's passes have put into Redis."""

from typing import Any, NamedTuple

import msgspec

from kubeshard.key import scoped
from kubeshard.settings import Settings
from kubeshard.store.queue import backlog
from kubeshard.store.scripts import PREFIX, Store
from kubeshard.view import View


class Results(NamedTuple):
    values: list[Any]
    current: bool
    """False while the view is being listed, keys are due, or no producer is watching."""


def read_results(url: str, view: View, shape: type) -> dict[str, Results]:
    """By cluster, for those in which a producer feeds the controller's own view."""
    store = Store(url, Settings.shard_count)
    store.shard_count = int(store.command("HGET", f"{PREFIX}meta", "shards") or 0)
    clusters = sorted(name.decode() for name in store.command("HKEYS", f"{PREFIX}clusters"))
    due = backlog(store)
    decoder: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(shape)
    found = {}
    for cluster in clusters:
        name, watch = scoped(cluster, view.name), scoped(cluster, str(view.source))
        (fed, current), stored = store.run_with(
            "results_state", {"view": name, "watch": watch}, ("HVALS", f"{PREFIX}results:{name}")
        )
        if fed:
            settled = bool(current) and not due[cluster, view.controller]
            found[cluster] = Results(list(map(decoder.decode, stored)), settled)
    return found
