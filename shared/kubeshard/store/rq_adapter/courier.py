"""Takes the scripts' notices to RQ in the background.

Enqueuing and running an RQ job takes longer than many passes do. So that waits for a moment, in
which an idle worker can run the key undisturbed, and in which more notices can join the same trip.
"""

import contextlib
import threading
from typing import Any

import redis

from kubeshard.store.messages import Notice, decode

_DELAY = 0.02


class Courier:
    def __init__(self, client: redis.Redis) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._delivering = threading.Lock()
        self._waiting: list[Any] = []

    def add(self, notices: list[Any]) -> None:
        with self._lock:
            if notices and not self._waiting:
                threading.Timer(_DELAY, self._deliver).start()
            self._waiting += notices

    def _deliver(self) -> None:
        # Importing RQ takes 30 ms, which commands such as `status` need not wait for.
        from kubeshard.store.rq_adapter.jobs import act_on

        # No work depends on this: every worker looks at all its shards once a second anyway.
        with self._delivering, contextlib.suppress(redis.RedisError):
            with self._lock:
                notices, self._waiting = self._waiting, []
            act_on(self._client, decode(list[Notice], notices))
