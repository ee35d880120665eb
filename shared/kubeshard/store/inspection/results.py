"""The states of all of a controller's keys, for a command that shows them as its results."""

from typing import Any, NamedTuple

from kubeshard.api.confinement import namespaces_in
from kubeshard.api.view import View, confined
from kubeshard.key import scoped
from kubeshard.store import keys
from kubeshard.store.cache.reading import view_state
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.key_state import decode_states, read_states


class Results(NamedTuple):
    values: list[Any]
    current: bool
    """False while the view is being listed, keys are due, or no producer is watching."""


def read_results(url: str, view: View, shape: type) -> dict[str, Results]:
    """By cluster, for the clusters in which the controller's own view has a producer."""
    store = Store.as_found(url)
    clusters = sorted(
        (name.decode(), identity.decode())
        for each in store.partitions()
        for found in [each.command("HGETALL", each.key(keys.CLUSTERS))]
        for name, identity in zip(found[::2], found[1::2], strict=True)
    )
    due, found = backlog(store), {}
    for cluster, identity in clusters:
        part = confined(view, namespaces_in(identity)).parts[0]
        state = view_state(store, scoped(cluster, part.name), scoped(cluster, str(part.source)))
        if state.has_producer:
            stored = read_states(store, scoped(cluster, view.controller), shape)
            values: dict[str, Any] = decode_states(shape, stored)
            is_settled = state.is_current and not due[cluster, view.controller]
            found[cluster] = Results(list(values.values()), is_settled)
    return found
