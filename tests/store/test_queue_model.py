"""The queue's scripts against a model: no enqueued key is lost, and no key has two holders."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from kubeshard import Key
from kubeshard.errors import Fenced
from kubeshard.store.connection import Store
from kubeshard.store.expectations.messages import SETTLED, UPDATING, Expectation
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.during_pass import Intent, before_acting
from kubeshard.store.workqueue.messages import BACKGROUND, FRESH, Outcome
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from tests.support.redis_keys import PREFIX

SHARDS = 3
KEYS = [Key(cluster, name, f"ns/{n}") for cluster in "ab" for name in "xy" for n in range(2)]
HOUR = 3_600_000
WRITE = Intent({"watch\nobject": Expectation(UPDATING)})
picks = st.integers(0, 99)


class Queue(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store = store
        store.client.flushall()
        store.check(unused=True)
        self.workers = [
            WorkQueue(store, "ab", {"x": [], "y": []}),
            WorkQueue(store, "ab", {"x": []}),
            WorkQueue(store, "a", {"x": [], "y": []}),
        ]
        self.owed = set()  # enqueued, and not claimed since
        self.timers = set()
        self.held = {}
        self.stale = []
        self.failures = dict.fromkeys(KEYS, 0)

    @rule(key=st.sampled_from(KEYS), priority=st.sampled_from([FRESH, BACKGROUND]))
    def add(self, key, priority):
        enqueue(self.store, [key], priority)
        self.owed.add(key)
        self.failures[key] = 0

    @rule(worker=st.integers(0, 2), room=st.integers(1, 9), shards=st.sets(st.integers(0, 2)))
    def claim(self, worker, room, shards):
        claims = self.workers[worker].exchange(shards=shards, room=room).claims
        assert len(claims) <= room
        for claim in claims:
            assert claim.key not in self.held, "two holders"
            assert claim.key in self.owed, "run without being enqueued"
            assert claim.shard in shards
            assert worker != 1 or claim.key.controller == "x"
            assert worker != 2 or claim.key.cluster == "a"
            assert claim.failures == self.failures[claim.key]
            self.owed.remove(claim.key)
            self.held[claim.key] = claim

    @precondition(lambda self: self.held)
    @rule(
        pick=picks,
        verdict=st.sampled_from(["done", "failed", "postponed"]),
        delay=st.sampled_from([None, 0, HOUR]),
    )
    def finish(self, pick, verdict, delay):
        claim = self._take(pick)
        before_acting(self.store, claim, WRITE)
        self._finish(claim, verdict, delay)
        before = self.failures[claim.key]
        self.failures[claim.key] = {"done": 0, "failed": before + 1, "postponed": before}[verdict]
        if delay is not None:
            (self.timers if delay else self.owed).add(claim.key)

    @precondition(lambda self: self.held)
    @rule(pick=picks)
    def lease_runs_out(self, pick):
        key = self._take(pick).key
        self.store.client.zadd(f"{PREFIX}leases", {key.stored: 1})
        self.workers[0].exchange()
        self.owed.add(key)

    @precondition(lambda self: self.stale)
    @rule(pick=picks)
    def former_holder_carries_on(self, pick):
        claim = self.stale[pick % len(self.stale)]
        leases = self.store.client.zrange(f"{PREFIX}leases", 0, -1, withscores=True)
        self.workers[0].exchange(renew=[claim])
        self._finish(claim, "failed", 0)
        assert self.store.client.zrange(f"{PREFIX}leases", 0, -1, withscores=True) == leases
        try:
            before_acting(self.store, claim, WRITE)
        except Fenced:
            return
        raise AssertionError("a former holder was allowed to write")

    @precondition(lambda self: self.timers)
    @rule()
    def an_hour_passes(self):
        for timer in self.store.client.zrange(f"{PREFIX}timers", 0, -1):
            self.store.client.zincrby(f"{PREFIX}timers", -HOUR - 1, timer)
        self.workers[0].exchange()
        self.owed |= self.timers
        self.timers = set()

    @invariant()
    def each_owed_key_is_due_once_unless_held(self):
        self.workers[0].exchange(renew=self.held.values())
        assert backlog(self.store).total() == len(self.owed - self.held.keys())

    def teardown(self):
        for _ in range(2):
            while self.held:
                self.finish(0, "done", None)
            self.claim(0, len(KEYS), range(SHARDS))
        assert not self.owed, "enqueued keys were lost"

    def _take(self, pick):
        claim = self.held.pop(sorted(self.held)[pick % len(self.held)])
        self.stale.append(claim)
        return claim

    def _finish(self, claim, verdict, delay):
        settled = {"watch\nobject": Expectation(SETTLED)}
        outcome = Outcome(
            claim.key.stored, claim.token, verdict, FRESH, delay, expectations=settled
        )
        self.workers[0].exchange(outcomes=[outcome])


def test_nothing_enqueued_is_lost_and_no_key_has_two_holders(sandbox):
    store = Store(sandbox.redis(prepared=False).url, SHARDS)
    run_machine(lambda: Queue(store), settings=settings(max_examples=150, stateful_step_count=50))
