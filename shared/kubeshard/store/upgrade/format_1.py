"""Takes over from the processes of an earlier release, which use format 1 in the same database.

The two formats share no keys, so an old lease would not keep a new worker off a key. Instead, only
one side claims at a time. Once there is a new producer, the new workers stop the old workers'
claims, and wait for the old passes to end. They renew that stop each second, so the old workers
carry on by themselves after a rollback. Format 1 never ran on a Redis Cluster.
"""

from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

_HOLD_OLD_WORKERS = Script("upgrade.hold_old_workers", runs_when_full=True)
_FREE_OLD_KEYS = Script("upgrade.free_old_keys", runs_when_full=True)


def may_claim(store: Store, *, take_over: bool) -> bool:
    """Whether no old worker has a key, or can get one in the next ten seconds."""
    return store.is_partitioned or bool(store.run(_HOLD_OLD_WORKERS, take_over=take_over))


def free_old_keys(store: Store, connected_for: float) -> bool:
    """Deletes some old keys if no old process lives. Returns True if there are more to delete.

    `connected_for` is for how many seconds the caller has reached Redis without a break.
    """
    if store.is_partitioned:
        return False
    return bool(store.run(_FREE_OLD_KEYS, connected_ms=round(1000 * connected_for)))
