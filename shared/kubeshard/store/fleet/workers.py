"""Which workers are alive, and how old each is."""

from collections.abc import Iterable

import msgspec

from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import Heartbeat, Tally
from kubeshard.store.fleet.reports import WorkerDetails
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_HEARTBEAT = Script("fleet.worker_heartbeat", runs_when_full=True)
_FORGET = Script("fleet.forget_workers", runs_when_full=True)


def heartbeat(
    store: Store,
    worker: str,
    joined_at: int | None,
    details: WorkerDetails,
    tally: Tally | None,
    *,
    leaving: bool,
) -> Heartbeat:
    """`joined_at` is what the first heartbeat returned."""
    packed = msgspec.msgpack.encode(details)
    reply = store.run(
        _HEARTBEAT, worker=worker, joined_at=joined_at, details=packed, tally=tally, leaving=leaving
    )
    return decode(Heartbeat, reply)


def forget(store: Store, workers: Iterable[str]) -> None:
    store.run(_FORGET, workers=list(workers))
