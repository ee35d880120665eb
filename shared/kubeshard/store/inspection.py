"""What operators and Prometheus are told. No call's cost grows with the number of keys."""

from typing import Any

import msgspec

from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.scripts import PREFIX, Store

FOLLOWING, LISTING, FAILING, UNHELD = "following", "listing", "failing", "unheld"


class WatchState(msgspec.Struct):
    cluster: str
    watch: str
    state: str = UNHELD
    staleness: float | None = None
    """Seconds since the cluster was last heard on it. Up to a minute is normal on a quiet one."""
    trouble: str = ""
    path: str = ""
    """What lists the same objects."""
    version: str = ""
    """Of the last event that has been dealt with."""


class Serving(msgspec.Struct, omit_defaults=True):
    """What a worker adds to its RQ record, as JSON since RQ reads every field as text."""

    controllers: list[str]
    parked: list[str]
    running: int
    wrong: list[str] = []
    """The clusters and lanes that it leaves alone, since it has another cluster under a name."""


class WorkerState(Serving, kw_only=True, omit_defaults=False):
    name: str
    shards: list[int]


class LastPass(msgspec.Struct):
    seconds_ago: float
    result: str
    error: str


class FailingKey(msgspec.Struct):
    cluster: str
    controller: str
    name: str
    failures: int
    error: str


class Overview(msgspec.Struct):
    problems: list[str]
    """What live processes report, and no watch or key shows."""
    producers: int
    watches: list[WatchState]
    workers: list[WorkerState]
    running: int
    pending_writes: int
    failing: int
    failing_keys: list[FailingKey]
    """The worst first, of a sample of at most 500."""

    def unreachable(self) -> set[str]:
        """Clusters of which no watch gets an answer, or that a worker has parked."""
        heard = {each.cluster for each in self.watches if each.state != FAILING}
        parked = {cluster for worker in self.workers for cluster in worker.parked}
        return {each.cluster for each in self.watches} - heard | parked


class ViewState(msgspec.Struct):
    watch: str
    complete: bool
    awaited: bool


class KeyState(msgspec.Struct):
    """Times are in seconds."""

    key: Key
    shard: int
    cached: bool
    due_for: float | None
    running_on: str | None
    lease_left: float | None
    marked_again: bool
    failures: int
    retry_in: float | None
    resync_in: float | None
    pending_writes: int
    some_writes: dict[str, str]
    views: list[ViewState]
    last: LastPass | None
    claims_in: float


def overview(store: Store) -> Overview:
    now, problems, names, reports, workers, running, pending, failing, sample = store.run(
        "overview"
    )
    watches = {name.decode(): WatchState(*name.decode().split(SEPARATOR)) for name in names}
    for report in filter(None, reports):
        made_at, _, packed = report.partition(b" ")
        for each in msgspec.msgpack.decode(packed, type=list[WatchState]):
            each.staleness = (each.staleness or 0) + (now - int(made_at)) / 1000
            watches[scoped(each.cluster, each.watch)] = each
    keys = [
        FailingKey(
            *Key.parse(key.decode()), count, last.error if (last := _last(stored, now)) else ""
        )
        for key, count, stored in sample
    ]
    return Overview(
        sorted({text.decode() for text in problems}),
        len(reports),
        [watches[name] for name in sorted(watches)],
        [_worker(*each) for each in sorted(workers)],
        running,
        pending,
        failing,
        sorted(keys, key=lambda each: (-each.failures, each.name)),
    )


def key_state(store: Store, key: Key) -> KeyState | None:
    """None if no producer feeds that controller in that cluster."""
    answer = store.run("explain", lane=scoped(key.cluster, key.controller), name=key.name)
    if answer is None:
        return None
    name, shard, cached, due, holder, lease, again, failures, retry, resync, *rest = answer
    pending, writes, views, last, claims_in, now = rest
    return KeyState(
        key=key._replace(name=name.decode()),
        shard=shard,
        cached=bool(cached),
        due_for=_seconds(due and -due),
        running_on=holder and holder.decode().lstrip("!").rpartition("/")[0],
        lease_left=_seconds(lease),
        marked_again=bool(again),
        failures=failures,
        retry_in=_seconds(retry),
        resync_in=_seconds(resync),
        pending_writes=pending,
        some_writes=dict(sorted(map(_write, writes[::2], writes[1::2]))),
        views=[
            ViewState(watch.decode().partition(SEPARATOR)[2], bool(complete), bool(awaited))
            for watch, complete, awaited in sorted(views)
        ],
        last=_last(last, now),
        claims_in=claims_in / 1000,
    )


def last_error(store: Store, key: Key) -> str:
    stored = store.command("HGET", f"{PREFIX}last:{scoped(*key[:2])}", key.name)
    return last.error if (last := _last(stored, 0)) else ""


def _seconds(milliseconds: Any) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def _write(field: bytes, stored: bytes) -> tuple[str, str]:
    watch, _, name = field.decode().partition(SEPARATOR)[2].partition("\n")
    kind, state = watch.partition("?")[0].rpartition("/")[2], stored.decode().split()[1]
    if state == "?deleted":
        return f"{kind} {name}", "deleted"
    if state.startswith("?"):
        return f"{kind} {name}", f"{state[1:]} sent, no reply"
    return f"{kind} {name}", f"version {state[1:] if state.startswith('~') else state[4:]}"


def _last(stored: bytes, now: int) -> LastPass | None:
    if not stored:
        return None
    at, result, error = stored.decode().split(" ", 2)
    return LastPass((now - int(at)) / 1000, result, error)


def _worker(name: bytes, queues: bytes, serving: bytes) -> WorkerState:
    shards = [int(queue.rpartition(b"-")[2]) for queue in queues.split(b",")]
    return WorkerState(name=name.decode(), shards=shards, **msgspec.json.decode(serving))
