"""`kubeshard status`: the whole installation at a glance, from Redis alone."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import click
import msgspec

from kubeshard.errors import KubeshardError
from kubeshard.store.connection import Store
from kubeshard.store.fleet.reports import FOLLOWING
from kubeshard.store.inspection.diagnosis import diagnose
from kubeshard.store.inspection.overview import Overview, overview
from kubeshard.store.workqueue.backlog import Backlog, backlogs
from kubeshard_cli.tables import duration, print_json, table

_MOST_ROWS = 15
_REFRESH = 1
_NEARLY_FULL = 0.8


def show_status(redis_url: str, *, as_json: bool, watch: bool) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                _show(Store.as_found(redis_url), as_json=as_json, clear=watch and not as_json)
            except KubeshardError as outage:
                if not watch:
                    raise
                click.echo(outage, err=True)
            if not watch:
                return
            time.sleep(_REFRESH)


def _show(store: Store, *, as_json: bool, clear: bool) -> None:
    state, due = overview(store), backlogs(store)
    problems = diagnose(state, due)
    if as_json:
        whole = msgspec.structs.asdict(state)
        print_json({"ok": not problems, **whole, "problems": problems, "backlog": due})
        return
    parts = [
        _summary(state, due),
        _problems(problems),
        _memory(state),
        _clusters(state, due),
        _watches(state),
    ]
    parts += [
        _shards(state, due),
        _workers(state),
        _limits(state),
        _failing(state),
        _stopped(state),
    ]
    if clear:
        click.clear()
    click.echo("\n\n".join(filter(None, parts)))


def _summary(state: Overview, due: list[Backlog]) -> str:
    return (
        f"Producers: {state.producers}   Workers: {len(state.workers)}   "
        f"Keys due: {sum(each.due for each in due):,}   running: {state.running:,}   "
        f"failing: {state.failing:,}   Writes not yet cached: {state.pending_writes:,}"
    )


def _problems(problems: list[str]) -> str:
    return _shortened(["PROBLEM"], [[text] for text in problems], len(problems)) or "All is well."


def _memory(state: Overview) -> str:
    used, limit, _, largest = msgspec.structs.astuple(state.memory)
    if not 0 < _NEARLY_FULL * limit < used:
        return ""
    rows = [[s.cluster, s.controller, s.kind, s.namespace, f"{s.size / 1e6:.1f}"] for s in largest]
    header = ["CLUSTER", "CONTROLLER", "KIND", "NAMESPACE", "MB"]
    return f"Redis uses {used / 1e6:,.0f} of {limit / 1e6:,.0f} MB.\n{table(header, rows)}"


def _clusters(state: Overview, due: list[Backlog]) -> str:
    counts, unreachable, rows = Counter[str](), state.unreachable(), []
    for each in due:
        counts[each.cluster] += each.due
    for cluster, group in groupby(state.watches, lambda each: each.cluster):
        watches = list(group)
        following = sum(each.state == FOLLOWING for each in watches)
        health = "ok" if following == len(watches) else "degraded"
        stalest = max(
            (each.staleness for each in watches if each.staleness is not None), default=None
        )
        health = "unreachable" if cluster in unreachable else health
        rows.append(
            [cluster, health, f"{following}/{len(watches)}", duration(stalest), counts[cluster]]
        )
        if state.placements:
            place = state.placements.get(cluster)
            rows[-1] += [place.slot, place.primary] if place else ["", ""]
    where = ["SLOT", "PRIMARY"] if state.placements else []
    return table(["CLUSTER", "STATE", "WATCHES", "STALEST", "DUE", *where], rows)


def _watches(state: Overview) -> str:
    """All of them while they fit, and otherwise those that need a look."""
    shown = [w for w in state.watches if w.state != FOLLOWING or len(state.watches) <= _MOST_ROWS]
    rows = [[w.cluster, w.watch, w.state, duration(w.staleness), w.error] for w in shown]
    return _shortened(["CLUSTER", "WATCH", "STATE", "STALENESS", "TROUBLE"], rows, len(rows))


def _shards(state: Overview, due: list[Backlog]) -> str:
    rows = []
    for shard, group in groupby(due, lambda each: each.shard):
        subqueues = list(group)
        workers = sum(shard in worker.shards for worker in state.workers)
        oldest = duration(max(each.oldest for each in subqueues))
        controllers = ",".join(sorted({each.controller for each in subqueues}))
        rows.append([shard, sum(each.due for each in subqueues), oldest, workers, controllers])
    return table(["SHARD", "DUE", "OLDEST", "WORKERS", "CONTROLLERS"], rows)


def _workers(state: Overview) -> str:
    rows = [[w.name, w.running, len(w.shards), ",".join(w.controllers)] for w in state.workers]
    return _shortened(["WORKER", "RUNNING", "SHARDS", "CONTROLLERS"], rows, len(rows))


def _limits(state: Overview) -> str:
    """The busiest first."""
    rows = [
        (each.cluster, each.controller, worker.name, each.running, each.limit)
        for worker in state.workers
        for each in worker.limits
    ]
    rows.sort(key=lambda row: (-row[3], row))
    return _shortened(["CLUSTER", "CONTROLLER", "WORKER", "RUNNING", "LIMIT"], rows, len(rows))


def _failing(state: Overview) -> str:
    rows = [[k.cluster, k.controller, k.name, k.failures, k.error] for k in state.failing_keys]
    return _shortened(
        ["CLUSTER", "CONTROLLER", "FAILING KEY", "FAILURES", "ERROR"], rows, state.failing
    )


def _stopped(state: Overview) -> str:
    rows = [[k.cluster, k.controller, k.name, k.error] for k in state.stopped_keys]
    return _shortened(["CLUSTER", "CONTROLLER", "STOPPED KEY", "ERROR"], rows, state.stopped)


def _shortened(header: list[str], rows: Sequence[Sequence[object]], total: int) -> str:
    more = f"\n... and {total - _MOST_ROWS:,} more" if total > _MOST_ROWS else ""
    return table(header, rows[:_MOST_ROWS]) + more
