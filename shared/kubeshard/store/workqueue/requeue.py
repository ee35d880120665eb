"""Runs keys again although nothing has changed."""

from collections.abc import Iterable

from kubeshard.key import SEPARATOR, Key
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.messages import FRESH, Requeued

_ENQUEUE = Script("workqueue.enqueue")
_REQUEST_REQUEUE = Script("workqueue.request_requeue", runs_when_full=True)


def enqueue(store: Store, wanted: Iterable[Key], priority: int = FRESH) -> None:
    """Makes the keys due, and ends any backoff or pause."""
    store.run(_ENQUEUE, keys=[key.stored for key in wanted], priority=priority)


def requeue(store: Store, subqueues: Iterable[str], *, pardon: bool = True) -> list[Requeued]:
    """Has the workers enqueue all the keys of those subqueues that a producer has.

    Without `pardon`, keys that are paused for killing workers stay paused.
    """
    reply = store.run(_REQUEST_REQUEUE, subqueues=list(subqueues), pardon=pardon)
    return decode(list[Requeued], reply)


def known_subqueues(store: Store) -> list[str]:
    """Each cluster and controller that some producer has."""
    scopes = (each.decode() for each in store.command("ZRANGE", keys.SCOPES.name(), 0, -1))
    return [scope for scope in scopes if SEPARATOR in scope]


def is_known(store: Store, subqueue: str) -> bool:
    return store.command("ZSCORE", keys.SCOPES.name(), subqueue) is not None
