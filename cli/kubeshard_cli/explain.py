"""`kubeshard explain`: why a key is, or is not, being reconciled."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import click

from kubeshard.errors import SetupError
from kubeshard.key import Key, scoped
from kubeshard.store.connection import Store
from kubeshard.store.fleet.reports import FOLLOWING, UNHELD
from kubeshard.store.inspection.key_report import KeyReport, key_report
from kubeshard.store.inspection.overview import Overview, overview
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.tables import duration, print_json, printable


def explain(
    redis_url: str, controller: str, name: str, cluster: str | None, *, retry: bool, as_json: bool
) -> None:
    store = Store.as_found(redis_url)
    whole = overview(store)
    clusters = clusters_matching(whole, cluster)
    states = key_reports(store, clusters, controller, name)
    # If no cluster has the key, show those whose cache is incomplete, since it may be there.
    found = [each for each in states if is_known(each)]
    shown = (
        found or [each for each in states if not all(v.complete for v in each.views)] or states[:1]
    )
    if retry and found:
        enqueue(store, [each.key for each in found])
    if as_json:
        print_json(shown)
    for state in () if as_json else shown:
        click.echo(printable(str(state.key)))
        for line in _sentences(state, whole):
            click.echo(f"  {printable(line)}")
        if retry and found:
            click.echo("  It has been made due, with its backoff reset.")
    if not found:
        raise no_such_key(controller, name, clusters)


def clusters_matching(whole: Overview, pattern: str | None) -> list[str]:
    known = sorted({each.cluster for each in whole.watches})
    if found := [each for each in known if each == pattern or fnmatchcase(each, pattern or "*")]:
        return found
    raise SetupError(f"no producer watches {pattern or 'a cluster'}; see `kubeshard status`")


def key_reports(store: Store, clusters: list[str], controller: str, name: str) -> list[KeyReport]:
    if states := [s for each in clusters if (s := key_report(store, Key(each, controller, name)))]:
        return states
    raise no_such_controller(controller)


def no_such_controller(controller: str) -> SetupError:
    return SetupError(f"no producer has the controller {controller}; see KUBESHARD_CONTROLLERS")


def no_such_key(controller: str, name: str, clusters: list[str]) -> SetupError:
    return SetupError(f"{controller} knows no {name} in {', '.join(clusters)}")


def is_known(state: KeyReport) -> bool:
    times = (state.due_for, state.lease_left, state.retry_in, state.last)
    return state.cached or any(each is not None for each in times)


def _sentences(state: KeyReport, whole: Overview) -> Iterator[str]:
    yield from _now(state, whole)
    if last := state.last:
        yield f"Last pass: {last.result}, {duration(last.seconds_ago)} ago. {last.error}".rstrip()
    watches = {each.watch: each for each in whole.watches if each.cluster == state.key.cluster}
    for view in state.views:
        if (watch := watches.get(view.watch)) and watch.state == UNHELD:
            yield f"No producer holds the watch {view.watch}."
        elif watch and watch.state != FOLLOWING:
            yield f"The watch {view.watch} is {watch.state}. {watch.error}".rstrip()


def _now(state: KeyReport, whole: Overview) -> Iterator[str]:
    awaited = [view.watch for view in state.views if view.awaited]
    if state.blamed_for:
        yield (
            f"Paused for {duration(state.blamed_for)}, as it kills its workers. An edit of its "
            "object, a deploy or `kubeshard requeue` tries it sooner."
        )
    elif state.running_on:
        again = ", and due again afterwards" if state.marked_again else ""
        yield f"Running on {state.running_on}{again}."
    elif state.lease_left is not None:
        yield f"Resting for {duration(state.lease_left)} before its next pass."
    elif state.due_for is not None:
        obstacle = _obstacle(state, whole)
        yield f"Due for {duration(state.due_for)}, on shard {state.shard}. {obstacle}"
    elif awaited:
        yield f"Waiting until {' and '.join(awaited)} has been listed."
    elif state.failures and state.retry_in is not None:
        yield f"Backing off for {duration(state.retry_in)}, after {state.failures} failures."
    elif not is_known(state):
        yield (
            "No such object is cached. Check its name, which is namespace/name for a namespaced "
            "kind, and any label that the controller needs."
        )
    elif not state.pending_writes:
        timers = [each for each in (state.retry_in, state.resync_in) if each is not None]
        yield "Idle until something changes" + (
            f", or for {duration(min(timers))}." if timers else "."
        )
    if state.pending_writes:
        yield f"Waiting for the cache to show {state.pending_writes} of its writes:"
        yield from (f"  {what}: {how}" for what, how in state.some_writes.items())


def _obstacle(state: KeyReport, whole: Overview) -> str:
    cluster, controller, _ = state.key
    able = [w for w in whole.workers if controller in w.controllers and state.shard in w.shards]
    if not able:
        return f"No live worker has {controller} and that shard."
    able = [w for w in able if not {cluster, scoped(cluster, controller)}.intersection(w.wrong)]
    if not able:
        return (
            f"Every worker that has {controller} and that shard has the wrong cluster under a name "
            "that it needs; see `kubeshard status`."
        )
    if all(cluster in worker.parked for worker in able):
        return f"It is parked, as {cluster} does not answer the workers."
    if state.claims_in:
        return f"Workers pause for another {duration(state.claims_in)}, as Redis was lost or away."
    return "The workers are busy, or run another version of the controller than the producers."
