"""Threads that start when there is work for them, and end when there has long been none."""

from __future__ import annotations

import threading
from collections.abc import Callable

_IDLE_FOR = 10


class Threads:
    """The caller holds `lock` in every call. A thread that `serve` returns from ends."""

    def __init__(self, lock: threading.Lock, serve: Callable[[], None]) -> None:
        self._lock = lock
        self._serve = serve
        self._idle: dict[threading.Lock, None] = {}
        """What each sleeping thread waits on. The last to fall asleep is woken first, so that those
        that are not needed stay asleep for long enough to end."""
        self.is_one_coming = False
        """A thread has been woken, and has yet to look for work. No other need be woken until then,
        so quick passes are run by a few threads, which is faster than by many."""

    def wake_one(self) -> None:
        """If none is asleep, it starts one, and gives up the lock meanwhile."""
        self.is_one_coming = True
        if self._idle:
            self._idle.popitem()[0].release()
            return
        self._lock.release()  # `start` waits until the new thread has had the GIL
        try:
            threading.Thread(target=self._begin, name="reconcile", daemon=True).start()
        except RuntimeError:  # the system allows no more, so the work waits for one that runs
            self.is_one_coming = False
        finally:
            self._lock.acquire()

    def sleep(self) -> bool:
        """Gives up the lock until this thread is woken. Returns False if it should end instead."""
        alarm = threading.Lock()
        alarm.acquire()
        self._idle[alarm] = None
        self._lock.release()
        alarm.acquire(timeout=_IDLE_FOR)
        self._lock.acquire()
        if alarm in self._idle:
            del self._idle[alarm]
            return False
        self.is_one_coming = False
        return True

    def _begin(self) -> None:
        with self._lock:
            self.is_one_coming = False
        self._serve()
