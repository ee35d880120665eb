"""`kubeshard requeue`: reconciles keys again although nothing has changed."""

import click

from kubeshard.store import queue
from kubeshard.store.inspection import overview
from kubeshard.store.scripts import Store
from kubeshard_cli.explain import (
    clusters_matching,
    is_known,
    key_states,
    no_such_controller,
    no_such_key,
)
from kubeshard_cli.tables import printable


def requeue(redis_url: str, controller: str, name: str | None, cluster: str | None) -> None:
    store = Store.as_found(redis_url)
    whole = overview(store)
    clusters = clusters_matching(whole, cluster)
    if name is None:
        if not (counts := queue.requeue(store, controller, clusters)):
            raise no_such_controller(controller)
        requeued = [f"every key of {controller} in {at} (about {n:,})" for at, n in counts.items()]
    else:
        states = key_states(store, clusters, controller, name)
        if not (keys := [state.key for state in states if is_known(state)]):
            raise no_such_key(controller, name, clusters)
        queue.wake(store, keys)
        requeued = list(map(str, keys))
    for what in requeued:
        click.echo(f"Requeued {printable(what)}.")
    if not any(controller in worker.controllers for worker in whole.workers):
        click.echo(f"No live worker has {controller}. That will run once one has.")
