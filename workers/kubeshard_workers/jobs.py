"""What a worker does when RQ gives it a job."""

import threading
from collections.abc import Callable, Collection

from kubeshard.key import Key
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.requeue import enqueue

# After this long, the worker takes its next job. It goes on draining the shard meanwhile.
_TIME_SLICE = 0.1
_MOST_SLICES = 10


def drain(
    shards: Collection[int],
    signal: Callable[[int, threading.Event], None],
    drains_every_shard: Callable[[], bool],
    shard: int,
) -> None:
    """Tells the dispatcher that the shard has due keys. Only `shard` comes from the job."""
    if shard not in shards:
        raise ValueError(f"this worker does not serve shard {shard!r}")
    signal(shard, drained := threading.Event())
    for _ in range(_MOST_SLICES):
        # A job takes far more CPU than a pass. While all shards are being drained, another job
        # could tell the worker nothing new, so this one lasts longer.
        if drained.wait(_TIME_SLICE) or not drains_every_shard():
            return


def retry(store: Store, cluster: str, controller: str, name: str) -> None:
    """What `rq requeue` runs for a failed job."""
    enqueue(store, [Key(cluster, controller, name)])
