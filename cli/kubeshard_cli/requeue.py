"""`kubeshard requeue`: reconciles keys again although nothing has changed."""

import click

from kubeshard.key import SEPARATOR, scoped
from kubeshard.store.connection import Store
from kubeshard.store.history.messages import REQUEUE
from kubeshard.store.inspection.key_lookup import (
    clusters_matching,
    look_up,
    no_such_controller,
    no_such_key,
)
from kubeshard.store.inspection.overview import overview
from kubeshard.store.workqueue import requeue as queue
from kubeshard_cli.tables import printable


def requeue(redis_url: str, controller: str, name: str | None, cluster: str | None) -> None:
    store = Store.as_found(redis_url)
    whole = overview(store)
    clusters = clusters_matching(whole, cluster)
    if name is None:
        subqueues = [scoped(each, controller) for each in clusters]
        if not (found := queue.requeue(store, subqueues, REQUEUE)):
            raise no_such_controller(controller)
        counts = {each.subqueue.partition(SEPARATOR)[0]: each.keys for each in found}
        places = list(counts)
        requeued = [f"every key of {controller} in {at} (about {n:,})" for at, n in counts.items()]
    else:
        reports = look_up(store, clusters, controller, name)
        if not (keys := [each.key for each in reports if each.is_known]):
            raise no_such_key(controller, name, clusters)
        queue.enqueue(store, keys)
        places, requeued = [key.cluster for key in keys], list(map(str, keys))
    for what in requeued:
        click.echo(f"Requeued {printable(what)}.")
    for pause in whole.pauses:
        if any(pause.covers(each, controller) for each in places):
            click.echo(printable(f"The pause of {pause} holds, until `{pause.resume_command}`."))
    if not any(controller in worker.controllers for worker in whole.workers):
        click.echo(f"No live worker has {controller}. That will run once one has.")
