"""Runs keys again although nothing has changed."""

from collections.abc import Iterable

from kubeshard.key import SEPARATOR, Key
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.history.messages import DEPLOY
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.messages import FRESH, Requeued

_ENQUEUE = Script("workqueue.enqueue")
_REQUEST_REQUEUE = Script("workqueue.request_requeue", runs_when_full=True)


def enqueue(store: Store, wanted: Iterable[Key], priority: int = FRESH) -> None:
    """Makes the keys due, and ends any backoff, or a blamed key's wait."""
    for partition, group in store.by_partition(key.stored for key in wanted).items():
        partition.run(_ENQUEUE, keys=group, priority=priority)


def requeue(
    store: Store, subqueues: Iterable[str], trigger: str = DEPLOY, *, pardon: bool = True
) -> list[Requeued]:
    """Has the workers enqueue all the keys of those subqueues that a producer has.

    Without `pardon`, keys that are paused for killing workers stay paused.
    """
    replies = [
        partition.run(_REQUEST_REQUEUE, subqueues=group, trigger=trigger, pardon=pardon)
        for partition, group in store.by_partition(subqueues).items()
    ]
    return [each for reply in replies for each in decode(list[Requeued], reply)]


def known_subqueues(store: Store) -> list[str]:
    """Each cluster and controller that some producer has."""
    scopes = (
        scope.decode()
        for each in store.partitions()
        for scope in each.command("ZRANGE", each.key(keys.SCOPES), 0, -1)
    )
    return [scope for scope in scopes if SEPARATOR in scope]


def is_known(store: Store, subqueue: str) -> bool:
    return store.command("ZSCORE", store.of(subqueue).key(keys.SCOPES), subqueue) is not None
