"""Redis's time, which all workers share however their own clocks are set."""

import time
from weakref import WeakKeyDictionary

from kubeshard.store.connection import Store

_ASK_EVERY = 5

_readings: WeakKeyDictionary[Store, tuple[float, float]] = WeakKeyDictionary()
"""Redis's time, and this process's monotonic time when it was read."""


def redis_time(store: Store) -> float:
    """Seconds since 1970. Between readings it is carried forward, which saves round trips."""
    reading = _readings.get(store)
    if reading is None or time.monotonic() - reading[1] > _ASK_EVERY:
        seconds, microseconds = store.command("TIME")
        reading = _readings[store] = int(seconds) + int(microseconds) / 1e6, time.monotonic()
    return reading[0] + time.monotonic() - reading[1]
