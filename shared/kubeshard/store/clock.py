"""Redis's time, which all workers share however their own clocks are set."""

import time
from weakref import WeakKeyDictionary

from kubeshard.errors import RedisUnavailable
from kubeshard.store.connection import Store

_ASK_EVERY = 5

_readings: WeakKeyDictionary[Store, tuple[float, float]] = WeakKeyDictionary()
"""Redis's time, and this process's monotonic time when it was read."""


def redis_time(store: Store) -> float:
    """Seconds since 1970. Between readings it is carried forward, which saves round trips."""
    reading = _readings.get(store)
    if reading is None or time.monotonic() - reading[1] > _ASK_EVERY:
        try:
            seconds, microseconds = store.command("TIME")
            now = int(seconds) + int(microseconds) / 1e6
        except RedisUnavailable:  # on a Redis Cluster, the pass's own primary may well be up
            if reading is None:
                raise
            now = reading[0] + time.monotonic() - reading[1]
        reading = _readings[store] = now, time.monotonic()
    return reading[0] + time.monotonic() - reading[1]
