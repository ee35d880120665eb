"""Keeps a worker among the live ones, and runs every key again after a deploy.

Nothing tells new code from old for certain, since a library or a variable may be all that differs.
But the last old worker of a rollout is also the oldest worker. So whenever the oldest worker of a
subqueue leaves or dies, that subqueue's keys are requeued. The last such requeue meets only new
code, and adding or removing a newer worker causes none.
"""

import time
from collections.abc import Sequence
from functools import partial
from math import inf

from kubeshard.store.connection import Store
from kubeshard.store.fleet import workers
from kubeshard.store.fleet.messages import Heartbeat, Registration
from kubeshard.store.fleet.reports import Coverage, WorkerDetails, decode_details
from kubeshard.store.history.messages import RECOVERY
from kubeshard.store.timing import LEASE
from kubeshard.store.upgrade import format_1
from kubeshard.store.visits import Visits
from kubeshard.store.workqueue.requeue import known_subqueues, requeue
from kubeshard_workers.activity import METER


class Membership:
    def __init__(self, store: Store, worker: str) -> None:
        self._store = store
        self._worker = worker
        self._joined_at: int | None = None
        self._visits: Visits[bool] = Visits()
        self._may_claim = False
        self._requeue_all_at = inf

    def renew(self, details: WorkerDetails) -> bool:
        """Returns False while the workers of an earlier release may still hold keys.

        On a Redis Cluster, the worker carries on while the fleet's primary is away.
        """
        answers = self._visits.make({self._store: partial(self._renew, details)})
        if (answer := answers.get(self._store)) is not None:
            self._may_claim = answer
        return self._may_claim

    def _renew(self, details: WorkerDetails) -> bool:
        heartbeat = self._beat(details, leaving=False)
        # Without a producer of this release, the old workers are the only ones that get work.
        take_over = heartbeat.has_producer or details.serving.running > 0
        return format_1.may_claim(self._store, take_over=take_over)

    def leave(self, details: WorkerDetails) -> None:
        self._beat(details, leaving=True)

    def _beat(self, details: WorkerDetails, *, leaving: bool) -> Heartbeat:
        store = self._store
        with METER.reporting() as tally:
            heartbeat = workers.heartbeat(
                store, self._worker, self._joined_at, details, tally, leaving=leaving
            )
        if heartbeat.is_first and store.is_partitioned:
            # Redis may have forgotten a worker that has just gone, while other primaries have kept
            # their data and so rerun nothing. If this worker was there, it waits until the gone
            # one's passes are over.
            self._requeue_all_at = time.monotonic() + (LEASE if self._joined_at else 0)
        self._joined_at = heartbeat.joined_at
        if time.monotonic() >= self._requeue_all_at:
            requeue(store, known_subqueues(store), RECOVERY, pardon=False)
            self._requeue_all_at = inf
        if heartbeat.departed:
            subqueues = known_subqueues(store)
            done = [d for d in heartbeat.departed if self._act_on(d, heartbeat.live, subqueues)]
            workers.forget(store, [each.worker for each in done])
        return heartbeat

    def _act_on(
        self, departed: Registration, live: Sequence[Registration], subqueues: Sequence[str]
    ) -> bool:
        """Requeues what the worker was the oldest to serve. False if that is not yet known."""
        gone = decode_details(departed.details).coverage
        elders = [
            (each.heard_at > departed.heard_at, coverage)
            for each in live
            if each.joined_at < departed.joined_at
            and (coverage := decode_details(each.details).coverage).fleet == gone.fleet
        ]
        # An older worker that has not called since may have crashed a moment ago. Unless the others
        # are enough, the decision waits until it calls or is found dead.
        heard = [coverage for has_called, coverage in elders if has_called]
        orphaned = [s for s in subqueues if gone.includes(s) and not _covers(heard, gone, s)]
        if orphaned and len(heard) < len(elders):
            return False
        # A worker that has died may have been killed by a paused key, which then stays paused.
        requeue(self._store, orphaned, pardon=departed.has_left)
        return True


def _covers(elders: Sequence[Coverage], gone: Coverage, subqueue: str) -> bool:
    """Whether the older workers together serve all the shards of a subqueue that this one did."""
    shards = set(gone.shards)
    for elder in elders:
        if shards and elder.includes(subqueue):
            shards.difference_update(elder.shards)
    return not shards
