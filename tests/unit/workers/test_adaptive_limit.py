"""The limit on a subqueue's passes, against simulated services and a simulated clock."""

import heapq
import itertools
import random
from statistics import median

import pytest

from kubeshard_workers.adaptive_limit import AdaptiveLimit, Result

MOST = 1024
SEEDS = range(2)


class Service:
    """It handles `capacity` calls at once. The rest queue, or get `refusal` after `refuses_in`."""

    def __init__(self, seed, capacity=2000, refusal=None, refuses_in=0.002, fails=0.0, takes=None):
        self.random = random.Random(seed)
        self.refusal, self.refuses_in, self.fails = refusal, refuses_in, fails
        self.takes = takes or (lambda chance: chance.uniform(0.045, 0.055))
        self.free_at = [0.0] * capacity

    def call(self, now):
        if self.refusal and self.free_at[0] > now:
            return self.refuses_in, self.refusal
        ends_at = max(now, self.free_at[0]) + self.takes(self.random)
        heapq.heapreplace(self.free_at, ends_at)
        return (
            ends_at - now,
            Result.FAILED if self.random.random() < self.fails else Result.SUCCEEDED,
        )


class SeenFromABusyMachine(Service):
    """Passes also take time outside the service, and how much changes every second."""

    def call(self, now):
        seconds, result = super().call(now)
        usual_delay = (0.1, 0.06, 0.03, 0.02, 0.01, 0.002)[int(now) % 6]
        return seconds + self.random.expovariate(1 / usual_delay), result


class Simulation:
    """Workers that have one subqueue each, with no end of keys unless `keys` is set."""

    def __init__(self, service, workers=1):
        self.service, self.now, self.keys, self.threads = service, 0.0, MOST, MOST
        self.limits = [AdaptiveLimit(MOST) for _ in range(workers)]
        self._running, self._ends, self._order = (
            dict.fromkeys(self.limits, 0),
            [],
            itertools.count(),
        )

    def run(self, seconds=1e9, calls=10**9):
        """Returns the sum of the limits, as its median over the second half of the calls."""
        until, self.values, self.results = self.now + seconds, [], []
        while self.now < until and len(self.results) < calls:
            for limit in self.limits:
                self._fill(limit)
            self.now, _, limit, *ending = heapq.heappop(self._ends)
            self._running[limit] -= 1
            limit.end(self.now, *ending)
            self.values.append(sum(each.value for each in self.limits))
            self.results.append(ending[-1])
        return median(self.values[len(self.values) // 2 :])

    def unsuccessful(self):
        return 1 - self.results.count(Result.SUCCEEDED) / len(self.results)

    def _fill(self, limit):
        while self._running[limit] < min(self.keys, self.threads, limit.value):
            self._running[limit] += 1
            number = limit.begin(self.now, self._running[limit])
            seconds, result = self.service.call(self.now)
            ending = (self.now + seconds, next(self._order), limit, number, seconds, result)
            heapq.heappush(self._ends, ending)
        if self.keys >= limit.value:
            limit.note_waiting_keys()


LATENCIES = {
    "even": None,
    "exponential": lambda chance: chance.expovariate(20),
    "mostly instant": lambda chance: 0.05 if chance.random() < 0.2 else 0.0001,
    "a few hang": lambda chance: 600 if chance.random() < 0.002 else 0.05,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_it_reaches_hundreds_within_half_a_second_if_passes_only_wait(seed):
    simulation = Simulation(Service(seed))
    simulation.run(seconds=0.5)
    assert simulation.limits[0].value >= 512


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("latency", LATENCIES)
def test_uneven_passes_do_not_keep_it_low(seed, latency):
    assert Simulation(Service(seed, takes=LATENCIES[latency])).run(calls=12_000) >= 256


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("capacity", [20, 100])
@pytest.mark.parametrize("latency", ["even", "exponential"])
def test_it_settles_near_the_capacity_of_a_service_that_queues(seed, capacity, latency):
    simulation = Simulation(Service(seed, capacity, takes=LATENCIES[latency]))
    assert 0.8 * capacity <= simulation.run(calls=150 * capacity) <= 1.5 * capacity


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("capacity", [5, 20, 100])
@pytest.mark.parametrize(
    ("refusal", "refuses_in"),
    [(Result.FAILED, 0.002), (Result.FAILED, 0.05), (Result.THROTTLED, 0.002)],
)
def test_it_settles_below_the_capacity_of_a_service_that_refuses(
    seed, capacity, refusal, refuses_in
):
    simulation = Simulation(Service(seed, capacity, refusal, refuses_in))
    assert 0.8 * capacity <= simulation.run(calls=max(4000, 100 * capacity)) <= 1.05 * capacity
    assert simulation.unsuccessful() < 0.02


@pytest.mark.parametrize("seed", range(8))
def test_refusals_do_not_come_to_count_as_usual_failures(seed):
    simulation = Simulation(SeenFromABusyMachine(seed, 20, Result.FAILED))
    assert simulation.run(calls=5000) >= 16
    assert simulation.unsuccessful() < 0.02


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("share", [0.002, 0.03, 0.3])
def test_failures_that_load_does_not_cause_do_not_keep_it_low(seed, share):
    assert Simulation(Service(seed, fails=share)).run(calls=15_000) >= 48


@pytest.mark.parametrize("seed", SEEDS)
def test_workers_that_share_a_queue_do_not_outbid_each_other(seed):
    assert Simulation(Service(seed, 100), workers=5).run(calls=20_000) <= 500


def test_it_follows_a_service_that_shrinks_fails_and_recovers():
    simulation = Simulation(Service(0, 200))
    assert simulation.run(seconds=2) >= 128
    simulation.service = Service(0, 20)
    assert simulation.run(seconds=15) <= 25
    simulation.service = Service(0, fails=1)
    assert simulation.run(seconds=15) <= 8
    simulation.service = Service(0, 200)
    assert simulation.run(seconds=10) >= 128


def test_it_does_not_rise_while_no_key_waits_or_the_worker_is_busy():
    few_keys, busy = Simulation(Service(0)), Simulation(Service(0))
    few_keys.keys, busy.limits[0].may_rise = 12, False
    for simulation in (few_keys, busy):
        simulation.run(seconds=2)
        assert set(simulation.values) == {16}


def test_it_does_not_rise_far_past_what_the_worker_manages_to_start():
    simulation = Simulation(Service(0))
    simulation.threads = 40
    assert simulation.run(seconds=5) <= 50


def test_a_limit_that_has_long_gone_unused_is_forgotten():
    simulation = Simulation(Service(0))
    simulation.run(seconds=0.5)
    simulation.keys = 10
    assert simulation.run(seconds=20) >= 256
    assert simulation.run(seconds=40) == 16
