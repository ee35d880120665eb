"""The pool's threads and the worker's own limit, with passes that need no server."""

import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from kubeshard import Key
from kubeshard.store.workqueue.messages import DONE, FAILED, Outcome
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers import headroom, threads
from kubeshard_workers.headroom import Headroom, HeadroomMeter
from kubeshard_workers.permits import Permits
from kubeshard_workers.pool import Pool
from kubeshard_workers.shares import WORKER, Shares


class Claim(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


def claims(count, does, cluster="main"):
    shared = {"does": does, "claimed_at": time.monotonic(), "was_throttled": False}
    return [Claim(key=Key(cluster, "things", f"n/{n}"), **shared) for n in range(count)]


def new_pool(fixed=None):
    def run_pass(claim):
        if claim.does(claim) == FAILED:
            return Outcome(claim.key.stored, "", FAILED, 0, result="error")
        return Outcome(claim.key.stored, "", DONE, 0)

    shares = Shares(fixed, many_clusters=True, many_controllers=False)
    return Pool(run_pass, shares, Permits(None, "worker", {}))


def step_until(pool, condition):
    wait_for(lambda: pool.collect() and condition(), "the pool", 10)


@pytest.fixture
def gate():
    yield (event := threading.Event())
    event.set()


def test_threads_that_are_no_longer_needed_end_while_a_few_keys_keep_coming(monkeypatch, gate):
    monkeypatch.setattr(threads, "_IDLE_FOR", 0.3)
    pool, used = new_pool(fixed=80), set()

    def wait(_):
        used.add(threading.current_thread())
        gate.wait()

    pool.submit(claims(60, wait))
    wait_for(lambda: len(used) == 60, "the threads")
    gate.set()
    until = time.monotonic() + 5
    while sum(each.is_alive() for each in used) > 3:
        assert time.monotonic() < until
        pool.submit(claims(1, wait))
        time.sleep(0.002)


def test_hung_clusters_leave_room_for_another(gate):
    pool = new_pool()
    for cluster in "abcde":
        pool.submit(claims(30, lambda _: gate.wait() and None, cluster))
    step_until(pool, lambda: len(pool.running()) == 5 * 16)
    state = pool.collect()
    assert state.room > 0 >= max(state.quotas[f"{cluster}\tthings"] for cluster in "abcde")


def test_stuck_passes_do_not_use_up_a_limit_that_has_been_cut(gate):
    pool, ran = new_pool(), []
    pool.submit(claims(100, lambda _: FAILED))
    step_until(pool, lambda: pool.nothing_queued.is_set() and not pool.running())
    [cut] = pool.limits()[1]
    assert cut.limit < 12
    pool.submit(claims(cut.limit, lambda _: gate.wait() and None) + claims(1, ran.append))
    step_until(pool, lambda: ran)


def test_the_workers_limit_rises_only_with_demand_and_headroom():
    shares = Shares(None, many_clusters=False, many_controllers=False)

    def after(room, running):
        for _ in range(40):
            shares.count([WORKER], min(running, shares.of_worker) - shares.used[WORKER])
            shares.adapt(room)
        return shares.of_worker

    assert after(Headroom.AMPLE, 5) == after(Headroom.NONE, 100) == 16
    assert after(Headroom.AMPLE, 100) == after(Headroom.NONE, 1000) == 256
    assert after(Headroom.OVERDRAWN, 100) == 16
    assert after(Headroom.AMPLE, 100) > after(Headroom.AMPLE, 0) == 16


def test_threads_that_compute_leave_no_headroom(gate):
    def compute():
        while not gate.is_set():
            pass

    meter = HeadroomMeter()
    for _ in range(8):
        threading.Thread(target=compute, daemon=True).start()
    wait_for(lambda: meter.read() is Headroom.OVERDRAWN, "the overload", 10)
    gate.set()
    wait_for(lambda: meter.read() is Headroom.AMPLE, "its end", 10)


@pytest.mark.parametrize(("used", "left"), [(0.5, Headroom.NONE), (0.8, Headroom.OVERDRAWN)])
def test_headroom_ends_near_the_containers_memory_limit(monkeypatch, tmp_path, used, left):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "limit").write_text(f"{psutil.Process().memory_info().rss / used:.0f}\n")
    monkeypatch.setattr(headroom, "_CGROUP_LIMITS", [*tmp_path.iterdir(), tmp_path / "missing"])
    for threshold in ("_BUSY_CORES", "_BUSY_GIL_WAIT", "_LONGEST_GIL_WAIT"):
        monkeypatch.setattr(headroom, threshold, 1000)
    assert HeadroomMeter().read() is left
