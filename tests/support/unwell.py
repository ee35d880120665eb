"""Makes many keys fail through the real work queue, without the cost of running passes."""

from itertools import groupby

from kubeshard import TerminalError
from kubeshard.store.workqueue.messages import DONE, FAILED, TERMINAL
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_workers.failures import describe, trouble_of


def end_passes(store, keys, error_of):
    """Runs a pass of each key, which ends with `error_of(key)`. None stands for a success."""
    for (cluster, controller), group in groupby(keys, lambda key: key[:2]):
        enqueue(store, group)
        queue = WorkQueue(store.of(cluster), [cluster], {controller: []})
        while claims := queue.exchange(shards=range(store.shard_count), room=200).claims:
            queue.exchange(outcomes=[_outcome(each, error_of(each.key)) for each in claims])


def _outcome(claim, error):
    outcome = claim.hand_back(None)._replace(verdict=DONE, result="success")
    if error is None:
        return outcome
    outcome = outcome._replace(error=describe(error), trouble=trouble_of(claim.key, error))
    if isinstance(error, TerminalError):
        return outcome._replace(result=TERMINAL)
    return outcome._replace(verdict=FAILED, result="error", delay_ms=900_000)
