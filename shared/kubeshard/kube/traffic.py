"""How one cluster has been answering this process, and whether a request may go to it now."""

import random
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar

from kubeshard.errors import ApiError
from kubeshard.kube.api_errors import CACHE_NOT_READY
from kubeshard.kube.paths import parse_path

_LONGEST_HOLD = 60

PASS_TIMEOUT: ContextVar[float] = ContextVar("pass_timeout")
"""The timeout of the pass that this thread runs. None of its requests waits for longer."""

Kind = tuple[str, str]
"""An API version and a plural."""


class Traffic:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self.take_turn: Callable[[], float] | None = None
        """The rate limit of all workers. It returns 0 if a request may go, else seconds to wait."""
        self.held_until = 0.0
        """No request goes out before then."""
        self.down: Exception | None = None
        """The error of a failed health probe. While it is set, other requests fail at once."""
        self.answered_at = self.failed_at = 0.0
        self.begun: dict[object, float] = {}
        """Requests in progress, including those that wait for their turn."""
        self.sent: dict[object, float] = {}
        """The requests that have been sent and not answered yet, each with the time of sending."""
        self.waiting_for_a_kind: set[int] = set()
        """The threads that are waiting out a Retry-After for one kind."""
        self._kinds_held_until: dict[Kind, float] = {}
        """Replaced and never edited, so that it is read without the lock."""
        self._throttled_in_a_row: set[Kind] = set()
        self._throttled_at = 0.0
        self._lock = threading.Lock()

    def throttled(self, path: str, error: ApiError) -> None:
        """Notes a 429, whose Retry-After holds back the requests for that kind.

        If two kinds get a 429 with no other answer in between, the server is taken to be
        overloaded, and all requests are held back. A 429 from a watch cache that cannot start does
        not count towards that: one broken conversion webhook causes it for several kinds in a
        healthy cluster.
        """
        kind, now = _kind_of(path), time.monotonic()
        until = now + min(error.retry_after, _LONGEST_HOLD)
        with self._lock:
            held = self._kinds_held_until
            self._kinds_held_until = held | {kind: max(until, held.get(kind, 0))}
            if self.answered_at != self._throttled_at:
                self._throttled_in_a_row.clear()
            self.answered_at = self._throttled_at = now
            if error.reason != CACHE_NOT_READY:
                self._throttled_in_a_row.add(kind)
                if len(self._throttled_in_a_row) > 1:
                    self.held_until = max(self.held_until, until)

    def held_kinds(self) -> dict[Kind, float]:
        """The kinds that a Retry-After holds back, each with the time at which that ends."""
        if self._kinds_held_until:
            with self._lock:
                now, held = time.monotonic(), self._kinds_held_until
                self._kinds_held_until = {kind: end for kind, end in held.items() if end > now}
        return self._kinds_held_until

    def await_turn(self, path: str, deadline: float) -> None:
        """Waits until the rate limit and any Retry-After allow a request.

        If that would be past the deadline, raises TimeoutError, or a 429 if only this kind is held
        back.
        """
        if self._kinds_held_until:
            self.await_kind(path, deadline)
        while (wait := self.held_until - time.monotonic()) > 0 or (
            self.take_turn and (wait := self.take_turn())
        ):
            if time.monotonic() + wait > deadline:
                raise TimeoutError("its request limit or Retry-After leaves no time")
            _sleep(wait)

    def await_kind(self, path: str, deadline: float) -> None:
        """Waits out the kind's Retry-After.

        Raises a 429 at once if that ends after the deadline.
        """
        kind = _kind_of(path)
        while (wait := self.held_kinds().get(kind, 0) - time.monotonic()) > 0:
            if time.monotonic() + wait > deadline:
                message = f"cluster {self._cluster} answered 429 for {kind[1]}, and asks to wait."
                raise ApiError(message, 429, "TooManyRequests", wait, self._cluster)
            self.waiting_for_a_kind.add(thread := threading.get_ident())
            _sleep(wait)
            self.waiting_for_a_kind.discard(thread)

    def is_slow(self, seconds: float) -> bool:
        return _older_than(self.begun, seconds)

    def is_silent(self, seconds: float) -> bool:
        """Whether the last request failed, or one has waited this long with no other answered."""
        quiet = time.monotonic() - self.answered_at > seconds
        return self.failed_at > self.answered_at or (quiet and _older_than(self.sent, seconds))


def _kind_of(path: str) -> Kind:
    """A path that is about no kind, such as one of discovery, counts as a kind of its own."""
    target = parse_path(path)
    return (target.api, target.plural) if target else ("", path.partition("?")[0])


def _sleep(seconds: float) -> None:
    time.sleep(seconds + random.uniform(0, 0.02))


def _older_than(requests: dict[object, float], seconds: float) -> bool:
    now = time.monotonic()
    return now - min(list(requests.values()), default=now) > seconds
