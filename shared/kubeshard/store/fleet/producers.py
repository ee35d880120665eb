"""Which producers are alive."""

from collections.abc import Sequence

import msgspec

from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import LiveProducer
from kubeshard.store.fleet.reports import WatchState
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_HEARTBEAT = Script("fleet.producer_heartbeat", runs_when_full=True)


def heartbeat(
    store: Store, producer: str, group: str, report: Sequence[WatchState] | None
) -> dict[str, str]:
    """Returns the group of each live producer. Those of one group want the same watches."""
    packed = None if report is None else msgspec.msgpack.encode(report)
    reply = store.run(_HEARTBEAT, producer=producer, group=group, report=packed)
    return {each.name: each.group for each in decode(list[LiveProducer], reply)}


def leave(store: Store, producer: str) -> None:
    store.run(_HEARTBEAT, producer=producer, leaving=True)
