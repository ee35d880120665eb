"""What a worker asks of a Redis Cluster that holds 200 Kubernetes clusters."""

import pytest

from kubeshard.key import Key
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.busy_partitions import busy_partitions, post_busy_partitions
from kubeshard.store.workqueue.partitioned_queue import PartitionedQueue
from kubeshard.store.workqueue.queue import Reach
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for

CLUSTERS = [f"edge-{n}" for n in range(200)]
SHARDS = range(16)


@pytest.fixture(scope="module")
def redis():
    with Sandbox() as sandbox:
        yield sandbox.redis_cluster(2)


def scripts_run(redis):
    stats = [each.client.info("commandstats") for each in redis.servers]
    return sum(
        each.get(f"cmdstat_{name}", {}).get("calls", 0)
        for each in stats
        for name in ("eval", "evalsha")
    )


def test_an_idle_worker_calls_one_partition_at_a_tick_and_hears_of_due_keys(redis):
    store = Store(redis.url, len(SHARDS))
    queue = PartitionedQueue(store, SHARDS, {"things": ["things/Thing/1"]})
    queue.reach = Reach(dict.fromkeys(CLUSTERS, True))
    queue.exchange(shards=SHARDS, room=16)

    def scripts_in_a_tick():
        assert queue.wait_for_work(SHARDS, 1) is None
        before = scripts_run(redis)
        queue.exchange(shards=SHARDS, room=16, check_copies=True)
        return scripts_run(redis) - before

    wait_for(lambda: scripts_in_a_tick() == 1, "a quiet tick")
    enqueue(store, [Key("edge-7", "things", "a")])
    assert wait_for(lambda: [queue.wait_for_work(SHARDS, 1)] != [None], "the wake-up")


def test_producers_list_the_partitions_that_have_due_keys(redis):
    store = Store(redis.url, len(SHARDS))
    clusters = ["edge-100", "edge-101"]
    enqueue(store, [Key("edge-100", "others", "a")])
    post_busy_partitions(store, clusters)
    assert busy_partitions(store) == {store.of("edge-100").prefix}
    wait_for(lambda: not busy_partitions(store), "the entry to expire")
