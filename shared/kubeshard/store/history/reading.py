"""A key's history, as `explain` and the dashboard show it."""

import msgspec

from kubeshard.store.history.messages import Details, StoredPass, read_trigger
from kubeshard.store.history.messages import Trigger as Trigger
from kubeshard.store.history.messages import Written as Written


class PastPass(msgspec.Struct):
    """A pass that wrote or failed. Times are in seconds."""

    ended_at: float
    """Since 1970, by Redis's clock."""
    seconds_ago: float
    result: str
    error: str
    """Its type and place, and never its message."""
    times: int
    """How many retries in a row have failed like this. The other fields are of the latest."""
    trigger: Trigger
    waited: float | None
    """None, like `took`, if its worker died or stalled."""
    took: float | None
    writes: list[Written]
    more_writes: int
    trace_id: str


def past_pass(stored: StoredPass, now_ms: int) -> PastPass:
    notable = stored.notable
    details = (
        msgspec.msgpack.decode(notable.details, type=Details)
        if notable.details
        else Details(read_trigger(None, 0)[0])
    )
    return PastPass(
        ended_at=stored.ended_at / 1000,
        seconds_ago=(now_ms - stored.ended_at) / 1000,
        result=notable.result,
        error=notable.error,
        times=stored.times,
        **msgspec.structs.asdict(details),
    )
