"""Counts the repeats of Events, so that repeats from any worker raise the count of one Event."""

from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

_COUNT = Script("events.count")


def count_event(
    store: Store, key: str, source: str, event: str, *, occurrences: int, once: bool
) -> int:
    """Returns the Event's count, or 0 if it is not to be sent. Each `source` has a rate limit."""
    count: int = store.of(key).run(
        _COUNT, key=key, source=source, event=event, occurrences=occurrences, once=once
    )
    return count


def forget_event(store: Store, key: str, event: str) -> None:
    store = store.of(key)
    store.command("HDEL", store.key(keys.EVENT_COUNTS, key), event)
