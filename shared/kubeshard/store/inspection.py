"""What operators and Prometheus are told. No call's cost grows with the number of keys."""

from collections.abc import Sequence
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


class Serving(msgspec.Struct):
    """What a worker reports each second."""

    controllers: list[str]
    parked: list[str]
    running: int
    hung: list[str]
    """Some of the keys whose passes have outlasted their timeout."""
    wrong: Sequence[str]
    """The clusters and lanes that it leaves alone, since it has another cluster under a name."""


class WorkerState(Serving):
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


class CacheSize(msgspec.Struct):
    """What one view holds of one namespace."""

    cluster: str
    controller: str
    kind: str
    namespace: str
    size: int


class Memory(msgspec.Struct):
    """Redis's, in bytes. A limit of 0 is none."""

    used: int
    limit: int
    is_full: bool
    largest: list[CacheSize]


class Overview(msgspec.Struct):
    problems: list[str]
    """What live processes report, and no watch or key shows."""
    producers: int
    watches: list[WatchState]
    workers: list[WorkerState]
    running: int
    pending_writes: int
    longest_write_wait: float
    """Seconds for which the cache has failed to show some write."""
    failing: int
    failing_keys: list[FailingKey]
    """The worst first, of a sample of at most 500."""
    stopped: int
    stopped_keys: list[FailingKey]
    """A sample of those that a `TerminalError` has stopped."""
    blamed_keys: list[FailingKey]
    """Those that kill their workers."""
    memory: Memory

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
    blamed_for: float | None
    """How much longer it is paused, if it is blamed for killing workers."""


def overview(store: Store) -> Overview:
    flat = store.run("overview")
    found = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
    now, names = found["now"], [name.decode() for name in found["watches"]]
    watches = {name: WatchState(*name.split(SEPARATOR)) for name in names}
    for report in filter(None, found["reports"]):
        made_at, _, packed = report.partition(b" ")
        for each in msgspec.msgpack.decode(packed, type=list[WatchState]):
            each.staleness = (each.staleness or 0) + (now - int(made_at)) / 1000
            watches[scoped(each.cluster, each.watch)] = each
    largest = list(map(_cache_size, found["largest"][::2], found["largest"][1::2]))
    return Overview(
        problems=sorted({text.decode() for text in found["problems"]}),
        producers=len(found["reports"]),
        watches=[watches[name] for name in sorted(watches)],
        workers=[_worker(*each) for each in sorted(found["workers"])],
        running=found["running"],
        pending_writes=found["pending_writes"],
        longest_write_wait=found["longest_write_wait"] / 1000,
        failing=found["failing"],
        failing_keys=_failing(found["failing_keys"]),
        stopped=found["stopped"],
        stopped_keys=_failing(found["stopped_keys"]),
        blamed_keys=_failing(found["blamed_keys"]),
        memory=Memory(int(found["used"]), int(found["limit"]), bool(found["is_full"]), largest),
    )


def _failing(sample: list[Any]) -> list[FailingKey]:
    keys = [
        FailingKey(
            *Key.parse(key.decode()), count, last.error if (last := _last(stored, 0)) else ""
        )
        for key, count, stored in sample
    ]
    return sorted(keys, key=lambda each: (-each.failures, each.name))


def _cache_size(place: bytes, size: bytes) -> CacheSize:
    cluster, view, namespace = place.decode().split(SEPARATOR)
    controller, kind, _ = view.split("/")
    return CacheSize(cluster, controller, kind, namespace, int(size))


def key_state(store: Store, key: Key) -> KeyState | None:
    """None if no producer feeds that controller in that cluster."""
    answer = store.run("explain", lane=scoped(key.cluster, key.controller), name=key.name)
    if answer is None:
        return None
    name, shard, cached, due, holder, lease, again, failures, retry, resync, *rest = answer
    pending, writes, views, last, claims_in, blamed, now = rest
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
        blamed_for=_seconds(blamed and max(0, blamed)),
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


def _worker(name: bytes, shards: list[int], report: bytes) -> WorkerState:
    return WorkerState(name=name.decode(), shards=shards, **msgspec.json.decode(report))
