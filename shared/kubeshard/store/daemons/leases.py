"""A worker's calls for its daemons: the heartbeat, and the check before a write."""

from collections.abc import Mapping, Sequence

from kubeshard.errors import Fenced
from kubeshard.key import Key
from kubeshard.store.connection import Store
from kubeshard.store.daemons.messages import Beat, BeatReply
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.during_pass import Intent
from kubeshard.store.workqueue.queue import Reach

_HEARTBEAT = Script("daemons.heartbeat", runs_when_full=True)
_BEFORE_ACTING = Script("daemons.before_acting")


def heartbeat(
    partition: Store,
    worker: str,
    beats: Sequence[Beat],
    reach: Reach,
    controllers: Mapping[str, Sequence[str]],
) -> list[BeatReply]:
    """A worker may run daemons where it may claim keys. `controllers` is as for `WorkQueue`."""
    replies = partition.run(
        _HEARTBEAT,
        worker=worker,
        beats=beats,
        clusters=reach.clusters,
        controllers=controllers,
        parked=dict.fromkeys(reach.barred, True),
        quotas={},
    )
    return decode(list[BeatReply], replies)


def before_acting(store: Store, key: Key, token: int, intent: Intent) -> None:
    """Raises `Fenced` if another worker may have this daemon by now."""
    is_held = store.of(key.cluster).run(
        _BEFORE_ACTING,
        key=key.stored,
        token=token,
        enqueue=[each.stored for each in intent.enqueue],
        priority=intent.enqueue_priority,
    )
    if not is_held:
        raise Fenced("the daemon's lease has run out, or Redis has lost it")
