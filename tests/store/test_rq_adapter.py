"""What the adapter assumes of RQ, checked with RQ's stock classes."""

import threading
import time
from functools import partial

import pytest
from rq import Queue, Worker

from kubeshard import Key
from kubeshard.store.connection import Store
from kubeshard.store.rq_adapter.jobs import DRAIN, RETRY, Serializer, list_failure, unlist_recovered
from kubeshard.store.rq_adapter.worker import run_jobs
from kubeshard.store.workqueue.history import is_failing
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.objects import becomes


@pytest.fixture
def store(sandbox):
    (store := Store(sandbox.redis(prepared=False).url, 1)).check(unused=True)
    return store


@pytest.fixture
def stock(store):
    return Queue("shard-0", connection=store.client, serializer=Serializer)


def keys(prefix, count):
    return [Key("c", "things", f"{prefix}{n}") for n in range(count)]


def finish(store, key, verdict):
    enqueue(store, [key])
    queue = WorkQueue(store, "c", {"things": []})
    [claim] = queue.exchange(shards=[0], room=1).claims
    queue.exchange(outcomes=[claim.hand_back(None)._replace(verdict=verdict)])


def test_jobs_follow_the_backlog_up_to_a_cap(store, stock):
    enqueue(store, keys("a", 10))
    [job] = wait_for(lambda: stock.jobs, "the job")
    assert (job.func_name, list(job.args), job.description) == (DRAIN, [0], "drain shard 0")
    assert abs(job.enqueued_at.timestamp() - time.time()) < 5
    assert 0 < store.client.ttl(job.key) <= 60
    enqueue(store, keys("b", 100))
    becomes(lambda: stock.count, 2)
    enqueue(store, keys("c", 500))
    becomes(lambda: stock.count, 4)


def test_a_warm_shard_is_signalled_without_a_job(store, stock):
    finish(store, *keys("a", 1), "done")
    wait_for(stock.empty, "the job of the cold shard")
    queue = WorkQueue(store, "c", {"things": []})
    queue.wait_for_work([0], 0.01)
    enqueue(store, keys("b", 1))
    assert queue.wait_for_work([0], 1) == 0
    assert (queue.wait_for_work([0], 0.2), stock.count) == (None, 0)


def test_a_failed_job_goes_with_its_keys_first_success(store, stock):
    [key] = keys("a", 1)
    finish(store, key, "failed")
    list_failure(store.client, 0, key, "the traceback")
    [job] = map(stock.fetch_job, stock.failed_job_registry.get_job_ids())
    assert (job.func_name, job.latest_result().exc_string) == (RETRY, "the traceback")
    finish(store, key, "done")
    becomes(lambda: (stock.failed_job_registry.count, store.client.keys("rq:*failing-*")), (0, []))


def test_a_failure_that_was_listed_after_the_success_is_taken_back(store, stock):
    failing, recovered = keys("a", 2)
    finish(store, failing, "failed")
    for key in (failing, recovered):
        list_failure(store.client, 0, key, "the traceback")
    unlist_recovered(store.client, 0, partial(is_failing, store))
    [job] = map(stock.fetch_job, stock.failed_job_registry.get_job_ids())
    assert Key(*job.args) == failing


def test_the_worker_registers_runs_its_jobs_and_leaves_nothing(store):
    calls, stopping = [], threading.Event()
    thread = threading.Thread(
        target=run_jobs, args=(store.url, "w", [0], {DRAIN: calls.append}, bool, bool, stopping)
    )
    thread.start()
    try:
        [worker] = wait_for(lambda: Worker.all(store.client), "the worker to register")
        assert worker.queue_names() == ["shard-0"]
        enqueue(store, keys("a", 1))
        becomes(lambda: (calls, store.client.keys("rq:job:*")), ([0], []))
    finally:
        stopping.set()
        thread.join()
    assert Worker.all(store.client) == []
