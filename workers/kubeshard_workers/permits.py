"""Keeps `Controller(concurrency=)`: the most passes of a controller at once, in all workers.

A worker needs a *permit* for each such pass. While it has keys of the controller, a thread tells
Redis ten times a second how many permits it holds and wants, and learns how many it may use. It
reports a permit as free only once no pass uses it and none can start on it. Like leases, the
permits of a worker that has stopped calling run out. See share_permits.lua.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kubeshard.errors import RedisUnavailable
from kubeshard.store.connection import Store
from kubeshard.store.fleet.permits import Demand, share_permits
from kubeshard.store.timing import LEASE
from kubeshard.store.workqueue.queue import shares_of

_ASK_EVERY = 0.1
_USABLE_FOR = LEASE / 2


@dataclass(slots=True)
class _Account:
    claimed: int = 0
    """The claims that wait or run."""
    running: int = 0
    most_claimed: int = 0
    """Since Redis was last asked."""
    granted: int = 0
    usable_until: float = 0
    is_in_redis: bool = False
    is_refused: bool = False
    """It got fewer than it last asked for, so there is no point in asking again early."""


class Permits:
    """Calls about a controller without a limit do nothing."""

    def __init__(self, store: Store, worker: str, limits: Mapping[str, int]) -> None:
        self.limits = limits
        self._store = store
        self._worker = worker
        self._accounts = {name: _Account() for name in limits}
        self._needed = threading.Event()
        self._is_closed = False

    # The pool makes the following calls with its lock held.

    def allow(self, controller: str) -> bool:
        """Whether another pass may start."""
        account = self._accounts.get(controller)
        return not account or (
            account.running < account.granted and time.monotonic() < account.usable_until
        )

    def quotas(self, prefetch: Mapping[str, int]) -> dict[str, int]:
        """How many keys to claim, by share. One more than can start shows that keys are waiting."""
        return {
            shares_of("", name)[1]: each.granted + 1 + prefetch.get(name, 0) - each.claimed
            for name, each in self._accounts.items()
        }

    def note_claimed(self, controller: str) -> None:
        if account := self._accounts.get(controller):
            account.claimed += 1
            account.most_claimed = max(account.most_claimed, account.claimed)
            if account.claimed > account.granted and not account.is_refused:
                self._needed.set()

    def note_started(self, controller: str) -> None:
        if account := self._accounts.get(controller):
            account.running += 1

    def note_ended(self, controller: str) -> None:
        if account := self._accounts.get(controller):
            account.running -= 1
            account.claimed -= 1

    def note_gone(self, controller: str) -> None:
        """A claim has been handed back without a pass."""
        if account := self._accounts.get(controller):
            account.claimed -= 1

    def run(self, lock: threading.Lock, on_grant: Callable[[], None]) -> None:
        """The thread's body. `lock` is the pool's."""
        is_last = False
        while not is_last:
            is_active = any(each.is_in_redis for each in self._accounts.values())
            self._needed.wait(_ASK_EVERY if is_active else None)
            self._needed.clear()
            is_last = self._is_closed
            for name, account in self._accounts.items():
                with contextlib.suppress(RedisUnavailable):  # the dispatcher reports it
                    self._ask(name, account, lock)
            on_grant()

    def close(self) -> None:
        """The thread gives back the permits that no pass is using, and ends."""
        self._is_closed = True
        self._needed.set()

    def _ask(self, controller: str, account: _Account, lock: threading.Lock) -> None:
        with lock:
            wanted, account.most_claimed = account.most_claimed, account.claimed
            if wanted > account.granted:  # there may be many more keys than have been claimed
                wanted = 2 * wanted - 1
            if self._is_closed:
                wanted = 0
            account.granted = min(account.granted, wanted)
            demand = Demand(self.limits[controller], max(account.granted, account.running), wanted)
        if not (demand.held or wanted or account.is_in_redis):
            return
        asked_at, account.is_in_redis, account.is_refused = time.monotonic(), True, True
        granted = share_permits(self._store, controller, self._worker, demand)
        with lock:
            account.granted, account.usable_until = granted, asked_at + _USABLE_FOR
            account.is_in_redis, account.is_refused = bool(demand.held or wanted), granted < wanted
