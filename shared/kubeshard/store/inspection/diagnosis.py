"""Says what is wrong with an installation. If nothing is, every key is being served."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kubeshard.durations import duration
from kubeshard.key import Key
from kubeshard.store.fleet.pauses import is_paused
from kubeshard.store.fleet.reports import FOLLOWING
from kubeshard.store.inspection.daemons import daemon_problems
from kubeshard.store.inspection.overview import UNKNOWN, Overview
from kubeshard.store.workqueue.backlog import Backlog

_TOO_LONG = 5  # seconds; in a healthy installation these waits take milliseconds


def diagnose(state: Overview, due: Sequence[Backlog]) -> list[str]:
    """One sentence for each problem, causes before their effects."""
    return [
        *_processes(state),
        *state.problems,
        *_pauses(state),
        *_keys(state, due),
        *daemon_problems(
            [d for d in state.daemons if not is_paused(state.pauses, d.cluster, d.controller)]
        ),
    ]


def _processes(state: Overview) -> Iterator[str]:
    if state.memory.is_full:
        yield "Redis is full, so nothing is reconciled. Delete what fills it, or raise maxmemory."
    if state.claims_in:
        yield f"Workers pause for another {state.claims_in:.1f} s, as Redis was lost or away."
    if not state.has_fleet:
        yield "The producers and workers are unknown, as the part of Redis that lists them is away."
        return
    if unknown := sorted({each.cluster for each in state.watches if each.state == UNKNOWN}):
        yield f"Nothing is reconciled in {', '.join(unknown)}, whose part of Redis is away."
    if not state.producers:
        yield "No producer is running, so no change is noticed."
    elif behind := sum(each.state not in (FOLLOWING, UNKNOWN) for each in state.watches):
        yield f"Watches that do not follow their cluster: {behind:,}."
    elif not state.watches:
        yield "No cluster is being watched."
    if not state.workers:
        yield "No worker is running, so nothing is reconciled."
    elif state.controllers:
        yield from _controllers(state)
    for cluster in sorted({name for worker in state.workers for name in worker.parked}):
        yield f"The cluster {cluster} does not answer the workers."


def _controllers(state: Overview) -> Iterator[str]:
    """Processes may differ in their controllers and shards, so a live one may not be enough."""
    served: defaultdict[str, set[int]] = defaultdict(set)
    for worker in state.workers:
        for name in worker.controllers:
            served[name].update(worker.shards)
    for name in sorted(served.keys() - state.controllers) if state.producers else ():
        yield f"No producer has the controller {name}, so no change is noticed for it."
    for name in state.controllers:
        if name not in served:
            yield f"No worker has the controller {name}, so its keys are not reconciled."
        elif missing := sorted(set(range(state.shard_count)) - served[name]):
            yield f"Shards on which no worker has {name}: {', '.join(map(str, missing))}."


def _pauses(state: Overview) -> Iterator[str]:
    for pause in state.pauses:
        end = f"for another {duration(pause.ends_in)} or " if pause.ends_in else ""
        yield f"Paused: {pause}, {end}until `{pause.resume_command}`."


def _keys(state: Overview, due: Sequence[Backlog]) -> Iterator[str]:
    for each in state.blamed_keys:
        yield f"{Key(each.cluster, each.controller, each.name)} kills its workers."
    for key in (key for worker in state.workers for key in worker.hung):
        yield f"The reconcile of {key} hangs."
    if state.failing:
        yield f"Keys that are failing: {state.failing:,}."
    if state.stopped:
        yield f"Keys that a TerminalError has stopped: {state.stopped:,}."
    due = [each for each in due if not is_paused(state.pauses, each.cluster, each.controller)]
    if (worst := max(due, key=lambda each: each.oldest, default=None)) and worst.oldest > _TOO_LONG:
        yield f"Keys of {worst.controller} in {worst.cluster} have waited {worst.oldest:.0f} s."
    if (waited := state.longest_write_wait) > _TOO_LONG:
        yield f"A watch lags: the cache does not show a write from {waited:.0f} s ago."
