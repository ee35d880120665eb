"""`kubeshard status`: the whole installation at a glance, from Redis alone."""

import contextlib
import time
from collections.abc import Sequence

import click
import msgspec

from kubeshard.durations import duration
from kubeshard.errors import KubeshardError
from kubeshard.store.connection import Store
from kubeshard.store.fleet.pauses import is_paused
from kubeshard.store.fleet.reports import FOLLOWING
from kubeshard.store.inspection.overview import Overview
from kubeshard.store.inspection.status import Status
from kubeshard_cli.lasting_store import lasting_store
from kubeshard_cli.tables import print_json, table

_MOST_ROWS = 15
_REFRESH = 1


def show_status(redis_url: str, *, as_json: bool, watch: bool) -> None:
    store = lasting_store(redis_url)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                store.find_shard_count()
                _show(store, as_json=as_json, clear=watch and not as_json)
            except KubeshardError as outage:
                if not watch:
                    raise
                click.echo(outage, err=True)
            if not watch:
                return
            time.sleep(_REFRESH)


def _show(store: Store, *, as_json: bool, clear: bool) -> None:
    status = Status(store, sample=True)
    if as_json:
        print_json(status.as_json())
        return
    state = status.whole
    parts = [
        _summary(status),
        _problems(status.problems),
        _memory(state) if status.is_short_of_memory else "",
        _clusters(status),
        _watches(state),
        _shards(status),
        _workers(state),
        _limits(state),
        _causes(status),
        _failing(state),
        _stopped(state),
        _daemons(state),
        _failing_daemons(state),
    ]
    if clear:
        click.clear()
    click.echo("\n\n".join(filter(None, parts)))


def _summary(status: Status) -> str:
    state = status.whole
    producers, workers = (state.producers, len(state.workers)) if state.has_fleet else "??"
    return (
        f"Producers: {producers}   Workers: {workers}   "
        f"Keys due: {status.due:,}   running: {state.running:,}   "
        f"failing: {state.failing:,}   stopped: {state.stopped:,}   "
        f"Writes not yet cached: {state.pending_writes:,}"
    )


def _problems(problems: list[str]) -> str:
    return _shortened(["PROBLEM"], [[text] for text in problems], len(problems)) or "All is well."


def _memory(state: Overview) -> str:
    used, limit, _, largest = msgspec.structs.astuple(state.memory)
    rows = [[s.cluster, s.controller, s.kind, s.namespace, f"{s.size / 1e6:.1f}"] for s in largest]
    header = ["CLUSTER", "CONTROLLER", "KIND", "NAMESPACE", "MB"]
    return f"Redis uses {used / 1e6:,.0f} of {limit / 1e6:,.0f} MB.\n{table(header, rows)}"


def _clusters(status: Status) -> str:
    placements, rows = status.whole.placements, []
    for each in status.clusters():
        watches = f"{each.following}/{len(each.watches)}"
        state = each.state + (", paused" if is_paused(status.whole.pauses, each.name, "") else "")
        rows.append([each.name, state, watches, duration(each.stalest), each.load.due])
        if placements:
            place = placements.get(each.name)
            rows[-1] += [place.slot, place.primary] if place else ["", ""]
    where = ["SLOT", "PRIMARY"] if placements else []
    return table(["CLUSTER", "STATE", "WATCHES", "STALEST", "DUE", *where], rows)


def _watches(state: Overview) -> str:
    """All of them while they fit, and otherwise those that need a look."""
    shown = [w for w in state.watches if w.state != FOLLOWING or len(state.watches) <= _MOST_ROWS]
    rows = [[w.cluster, w.watch, w.state, duration(w.staleness), w.error] for w in shown]
    return _shortened(["CLUSTER", "WATCH", "STATE", "STALENESS", "TROUBLE"], rows, len(rows))


def _shards(status: Status) -> str:
    rows = [
        [s.number, s.load.due, duration(s.load.oldest), s.workers, ",".join(s.controllers)]
        for s in status.shards()
        if s.load.due
    ]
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


def _causes(status: Status) -> str:
    now = status.whole.now
    rows = [
        [c.controller, c.state, c.keys, duration(now - c.since), c.text or "(other causes)"]
        for c in status.causes
    ]
    return _shortened(["CONTROLLER", "STATE", "KEYS", "FOR", "CAUSE"], rows, len(rows))


def _failing(state: Overview) -> str:
    rows = [[k.cluster, k.controller, k.name, k.failures, k.error] for k in state.failing_keys]
    return _shortened(
        ["CLUSTER", "CONTROLLER", "FAILING KEY", "FAILURES", "ERROR"], rows, state.failing
    )


def _stopped(state: Overview) -> str:
    rows = [[k.cluster, k.controller, k.name, k.error] for k in state.stopped_keys]
    return _shortened(["CLUSTER", "CONTROLLER", "STOPPED KEY", "ERROR"], rows, state.stopped)


def _daemons(state: Overview) -> str:
    rows = [
        [d.cluster, d.controller, d.running, d.waiting, d.failing, d.ended, len(d.workers)]
        for d in state.daemons
    ]
    header = ["CLUSTER", "CONTROLLER", "DAEMONS RUNNING", "WAITING", "FAILING", "ENDED", "WORKERS"]
    return _shortened(header, rows, len(rows))


def _failing_daemons(state: Overview) -> str:
    rows = [[d.cluster, d.controller, *each] for d in state.daemons for each in d.errors.items()]
    total = sum(each.failing for each in state.daemons)
    return _shortened(["CLUSTER", "CONTROLLER", "FAILING DAEMON", "ERROR"], rows, total)


def _shortened(header: list[str], rows: Sequence[Sequence[object]], total: int) -> str:
    more = f"\n... and {total - _MOST_ROWS:,} more" if total > _MOST_ROWS else ""
    return table(header, rows[:_MOST_ROWS]) + more
