"""The list of a Redis Cluster's partitions that need a worker.

Producers call their partitions all the time anyway, so they keep this list. An idle worker then
makes one call each second, however many partitions there are.
"""

import contextlib
from collections.abc import Collection

from kubeshard.errors import RedisUnavailable
from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

_NEEDS_A_WORKER = Script("workqueue.needs_a_worker", runs_when_full=True)
_BUSY_PARTITIONS = Script("fleet.busy_partitions", runs_when_full=True)


def post_busy_partitions(store: Store, clusters: Collection[str]) -> None:
    with contextlib.suppress(RedisUnavailable):  # the producer's main loop reports it
        answers, _ = store.ask_each(
            store.by_partition(list(clusters)), lambda each: each.run(_NEEDS_A_WORKER)
        )
        if busy := [each.prefix for each, is_busy in answers.items() if is_busy]:
            store.run(_BUSY_PARTITIONS, busy=busy)


def busy_partitions(store: Store) -> set[str]:
    """Their prefixes."""
    return {each.decode() for each in store.run(_BUSY_PARTITIONS, busy=[])}
