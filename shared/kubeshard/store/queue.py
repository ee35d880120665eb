"""The worker's side of the store: claiming keys, reading their objects, and finishing them."""

import os
import secrets
import socket
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.identities import Proof
from kubeshard.store.scripts import PREFIX, Store

FRESH, BACKGROUND = b"0", b"1"
INCOMPLETE, NOT_SENT = 0, 1
NO_DELAY = FORGET = -1
OUTSIDE = ""
SURVEY_EVERY = 0.05
"""How often a worker with no room looks at what it leaves waiting."""

_BACKGROUND_FIRST_EVERY = 8
_RECORDS_SHARED = 256

Record = tuple[str, bytes] | tuple[()]
"""The shape and value of what a key is to keep, if anything. Empty bytes drop it."""


class Suspicion(msgspec.Struct):
    """What is known of a key that has lost its lease. See suspects.lua."""

    must_be_alone: bool
    """No other suspect may run beside it on the same worker."""
    wait_ms: int
    """For how much longer a blamed key stays paused."""
    inputs: str
    """A digest of its objects and code when it last ran. Empty if that is not known."""
    is_news: bool
    """It has been blamed, and no worker has said so yet."""


_decode_suspicion = msgspec.msgpack.Decoder(Suspicion).decode


@dataclass(slots=True, eq=False)
class Claim:
    key: Key
    token: str
    claimed_at: float
    """When it arrived."""
    shard: int
    priority: bytes
    waited_ms: int
    failures: int
    doubts: list[tuple[bytes, bytes, int]]
    """Earlier writes that have no version to wait for: expectation key, state, and age in ms."""
    objects: list[list[bytes] | int]
    """For each of the controller's views: the key's objects, INCOMPLETE or NOT_SENT.

    A larger number is the size in bytes of objects that were too large to be sent.
    """
    record: list[bytes]
    """The shape and value of what the key has kept, if anything."""
    named: list[tuple[bytes, bytes, bytes | int]]
    """The object that the key is named after, in views that were asked for: view, name, body.

    A large body is replaced by its size.
    """
    after_stray: int
    """1 if a pass that had lost its lease may have acted outside, or after a deploy."""
    is_echo: int
    """1 if nothing but the key's own updates has woken it."""
    streak: bytes
    """What the last pass left for `self_waking.py`, if anything."""
    packed_suspicion: bytes
    waits_on: str | None = None
    """The cluster, or OUTSIDE, whose answer the pass is waiting for."""
    waits_since: float = 0

    @property
    def suspicion(self) -> Suspicion | None:
        return _decode_suspicion(self.packed_suspicion) if self.packed_suspicion else None

    @property
    def namespace(self) -> str:
        """With its lane. Keys take turns by this."""
        cluster, controller, name = self.key
        return SEPARATOR.join((cluster, controller, name.rpartition("/")[0]))

    def hand_back(self) -> "Outcome":
        return Outcome(self.key.stored, self.token, "postponed", self.priority, 0, 0, {}, ())


@lru_cache(maxsize=8192)
def shares_of(cluster: str, controller: str) -> tuple[str, str, str]:
    """Names for a cluster, a controller, and the lane in which the two meet."""
    return scoped(cluster, ""), scoped("", controller), scoped(cluster, controller)


class Streak(NamedTuple):
    """What is kept of a key that its own updates have woken, pass after pass."""

    history: bytes
    """It comes back with the next claim."""
    ignored: Sequence[tuple[str, str, bytes]]
    """The key's own updates do not run it while each view shows that object with that digest."""


class Outcome(NamedTuple):
    key: str
    token: str
    verdict: Literal["done", "failed", "postponed"]
    """Clears, raises or keeps the count of failures."""
    priority: bytes
    delay_ms: int
    resync_ms: int
    """Or FORGET, which ends the key's timers and counts."""
    replies: Mapping[str, str]
    """For each recorded write: the version that the cache must reach, a new state, or ""."""
    awaited_views: Sequence[str]
    record: Record = ()
    rest_ms: int = 0
    """How long the key waits for its next pass if it was marked during this one."""
    went_outside: bool = False
    summary: str = ""
    """For `explain`: the result, a space, and any error."""
    streak: Streak | bool = False
    """True ends the key's streak, and False leaves it as it is."""
    precious: bool = False
    """The worker holds a copy of the record."""


class Exchange(NamedTuple):
    claims: list[Claim]
    drained: list[int]
    """Shards found to hold nothing more for this worker."""
    wait: float | None
    """Seconds until something falls due by itself."""
    unfed: str
    """A view of this worker that no producer feeds, if due keys are left for that reason."""
    bugs: list[tuple[Key, str]]
    """Keys with which the script has failed, each with the error. They are retried later."""


class Reach(NamedTuple):
    """Where a worker may work, by what it has read of its clusters' identities."""

    proofs: Mapping[str, Proof]
    """By cluster. Redis compares each with the producers' before it hands out a key."""
    barred: Sequence[str] = ()
    """Lanes that also need another cluster, which is wrong or about to be checked."""
    unserved: Sequence[str] = ()
    """Clusters and lanes for which the worker does not count in a deploy."""
    wrong: Sequence[str] = ()
    """Those of them that a wrong cluster keeps it from."""


class KeyQueue:
    def __init__(
        self,
        store: Store,
        clusters: Iterable[str],
        controllers: Mapping[str, Sequence[str]],
        shards: Sequence[int] = (),
        fleet: str = "",
        per_key: Collection[str] = (),
    ) -> None:
        """`controllers` gives the names of each one's views, its own first.

        `fleet` is the same for workers whose settings choose the same clusters. The controllers in
        `per_key` also run for keys that have no object of their own.
        """
        self.store = store
        self.reach = Reach(dict.fromkeys(clusters, True))
        self._controllers = controllers
        self.worker = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._coverage = fleet, list(shards), dict.fromkeys(controllers, True)
        self._scanned_views = {name: controllers[name][1:] for name in per_key}
        """Where a requeue looks for those keys."""
        self._joined_at = 0
        self._turn = 0
        # By priority and shard. In one order, a shard's fresh keys would use up all its turns.
        self._served_in: dict[bytes, Counter[int]] = {FRESH: Counter(), BACKGROUND: Counter()}
        self._surveyed_at = 0.0
        self._copies: dict[str, Record] = {}
        """By key, the precious records that no later pass is known to have replaced."""
        self._records: dict[tuple[str, str, str], tuple[float, bytes | None]] = {}

    def exchange(
        self,
        *,
        outcomes: Sequence[Outcome] = (),
        renew: Iterable[Claim] = (),
        shards: Collection[int] = (),
        room: int = 0,
        full: Iterable[str] = (),
        parked: Iterable[str] = (),
        busy: Collection[str] = (),
        report: bytes = b"",
        ticking: bool = False,
        leaving: bool = False,
    ) -> Exchange:
        """Outcomes may be sent again after an error: a token finishes its key only once.

        Nothing is claimed for the `shares_of` a key that are named in `full` or `parked`. Only
        the former count as waiting, and so draw other workers. When `ticking`, the copies of
        precious records are compared with what Redis has, and the worker's membership is renewed.
        `leaving` ends that. `report` is for `status`. `busy` names namespaces to pass over.
        """
        self._turn += 1
        token = f"{self.worker}/{self._turn}"
        sent_at = time.monotonic()
        if survey := sent_at - self._surveyed_at >= SURVEY_EVERY:
            self._surveyed_at = sent_at
        turns = [
            (priority, sorted(shards, key=served_in.__getitem__))
            for priority, served_in in self._served_in.items()
        ]
        self._copies |= {each.key: each.record for each in outcomes if each.precious}
        reach = self.reach
        member = self._joined_at, *self._coverage, dict.fromkeys(reach.unserved, True), report
        found, drained, wait, unfed, replaced, joined_at, bugs = self.store.run(
            "exchange",
            token=token,
            outcomes=outcomes,
            renew=[(claim.key.stored, claim.token) for claim in renew],
            copies=self._copies if ticking else {},
            shards=list(shards),
            survey=survey,
            room=room,
            clusters=reach.proofs,
            controllers=self._controllers,
            full=dict.fromkeys(full, True),
            parked=dict.fromkeys((*parked, *reach.barred), True),
            busy=dict.fromkeys(busy, True),
            busy_count=len(busy),
            worker=self.worker,
            member=member if ticking or leaving else False,
            leaving=leaving,
            scanned_views=self._scanned_views,
            turns=turns if self._turn % _BACKGROUND_FIRST_EVERY else turns[::-1],
        )
        self._joined_at = joined_at or self._joined_at
        for key in replaced:
            del self._copies[key.decode()]
        now = time.monotonic()
        claims = [Claim(Key.parse(key.decode()), token, now, *rest) for key, *rest in found]
        for claim in claims:
            self._served_in[claim.priority][claim.shard] = self._turn
        failed = [(Key.parse(key.decode()), text.decode(errors="replace")) for key, text in bugs]
        return Exchange(claims, drained, None if wait < 0 else wait / 1000, unfed.decode(), failed)

    def note_trial(self, claim: Claim, inputs: str, beside: Sequence[Claim] | None) -> None:
        """`beside` are the suspects that already run here, or None if this one is not to start."""
        self.store.run(
            "trial",
            key=claim.key.stored,
            token=claim.token,
            inputs=inputs,
            begins=beside is not None,
            beside=[each.key.stored for each in beside or ()],
        )

    def wait_for_bell(self, shards: Iterable[int], timeout: float) -> int | None:
        """The number of a warm shard on which a key has fallen due."""
        bells = [f"{PREFIX}bell:{shard}:{name}" for shard in shards for name in self._controllers]
        rung = self.store.command("BLPOP", *bells, timeout)
        return int(rung[1]) if rung else None

    def read_record(self, lane: str, shape: str, name: str, since: float) -> bytes | None:
        """Another key's record, no older than `since`. Keys claimed together share one read."""
        read_at, value = self._records.get((lane, shape, name), (0, None))
        if read_at < since:
            read_at, value = time.monotonic(), read_kept(self.store, lane, shape, "HGET", name)
            if len(self._records) > _RECORDS_SHARED:
                self._records = {}
            self._records[lane, shape, name] = read_at, value
        return value

    def expect(
        self,
        claim: Claim,
        writes: Mapping[str, str],
        record: Record = (),
        wake: Sequence[Key] = (),
        priority: bytes = FRESH,
        echoes: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Records the states of writes that are about to be sent, or raises `Fenced`.

        `echoes` are the views and objects in which its updates may come back.
        """
        self.store.run(
            "expect",
            key=claim.key.stored,
            token=claim.token,
            writes=writes,
            own_priority=claim.priority,
            record=record,
            wake=[key.stored for key in wake],
            priority=priority,
            echoes=echoes,
        )

    def is_watched(self, cluster: str, controller: str) -> bool:
        """Whether some producer has that controller."""
        return (
            self.store.command("ZSCORE", f"{PREFIX}seen", scoped(cluster, controller)) is not None
        )


def read_kept(store: Store, lane: str, shape: str, command: str, *words: str) -> Any:
    """What a hash command says of a lane's records, or None if they have another shape."""
    readable, answer = store.run_with(
        "has_shape", {"lane": lane, "shape": shape}, (command, f"{PREFIX}kept:{lane}", *words)
    )
    return answer if readable else None


def wake(store: Store, keys: Iterable[Key], priority: bytes = FRESH) -> None:
    """Makes the keys due, with their backoff starting over."""
    store.run("wake", keys=[key.stored for key in keys], priority=priority)


def requeue(store: Store, controller: str, clusters: Iterable[str]) -> dict[str, int]:
    """Has workers make all of a controller's keys due. Returns about how many, by cluster.

    Clusters in which no producer has the controller are left out.
    """
    found = store.run("requeue", controller=controller, clusters=list(clusters))
    return {cluster.decode(): count for cluster, count in found}


@dataclass(slots=True)
class Backlog:
    shard: int
    cluster: str
    controller: str
    due: int
    oldest: float
    """Seconds that the first key has waited."""


def backlogs(store: Store) -> list[Backlog]:
    """In the order of the shards. A lane's fresh and background keys are listed apart."""
    found = []
    for shard in range(store.shard_count):
        for lane, count, waited in store.run("backlog", shard=shard):
            cluster, controller = lane.decode().split(SEPARATOR)
            found.append(Backlog(shard, cluster, controller, count, waited / 1000))
    return found


def backlog(store: Store) -> Counter[tuple[str, str]]:
    """Due keys by cluster and controller."""
    counts: Counter[tuple[str, str]] = Counter()
    for each in backlogs(store):
        counts[each.cluster, each.controller] += each.due
    return counts
