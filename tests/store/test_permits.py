"""How Redis divides `Controller(concurrency=)` among workers."""

import random

import pytest

from kubeshard.store.connection import Store
from kubeshard.store.fleet.permits import Demand, share_permits
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for


@pytest.fixture(scope="module")
def store():
    with Sandbox() as sandbox:
        yield Store(sandbox.redis().url, 16)


class Workers:
    """Each uses all that it is granted, and gives up the rest by its next call."""

    def __init__(self, store, controller, limit):
        self._store, self._controller, self._limit = store, controller, limit
        self.granted = {}

    def ask(self, worker, wanted, running=0):
        demand = Demand(self._limit, max(running, min(wanted, self.granted.get(worker, 0))), wanted)
        self.granted[worker] = share_permits(self._store, self._controller, worker, demand)
        return self.granted[worker]

    def settle(self, **wanted):
        for _ in range(3):
            parts = [self.ask(*each) for each in wanted.items()]
        return parts


def test_those_that_want_little_get_it_and_the_others_share_the_rest(store):
    workers = Workers(store, "fair", 10)
    assert workers.settle(a=50) == [10]
    assert workers.settle(a=50, b=50) == [5, 5]
    assert workers.settle(a=50, b=9, c=2) == [4, 4, 2]
    assert workers.settle(a=0, b=9, c=0) == [0, 9, 0]
    workers.settle(b=0)
    assert not store.command("KEYS", "*permits:fair")


def test_a_single_permit_goes_to_each_worker_in_turn(store):
    workers, holders = Workers(store, "single", 1), set()

    def note_holder():
        holders.update(name for name in "abc" if workers.ask(name, 5))
        return len(holders) == 3

    wait_for(note_holder, "three turns", 10)


def test_permits_in_use_are_never_given_to_another_worker(store):
    workers, chance = Workers(store, "safe", 7), random.Random(0)
    running, fullest = dict.fromkeys("abcd", 0), 0
    for _ in range(600):
        name = chance.choice("abcd")
        granted = workers.ask(name, chance.choice([0, 1, 3, 20]), running[name])
        running[name] = max(granted, running[name] - chance.randrange(3))
        fullest = max(fullest, sum(running.values()))
    assert fullest == 7
