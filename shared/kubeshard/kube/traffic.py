"""How one cluster has been answering this process, and whether a request may go to it now."""

import random
import time
from collections.abc import Callable

_LONGEST_HOLD = 60


class Traffic:
    def __init__(self) -> None:
        self.take_turn: Callable[[], float] | None = None
        """A shared limit: 0 for a request that may go, else the seconds to wait."""
        self.held_until = 0.0
        self.down: Exception | None = None
        """Set by a prober. Other requests then fail at once with this."""
        self.answered_at = self.failed_at = 0.0
        self.begun: dict[object, float] = {}
        """Requests in progress, including those that wait for their turn."""
        self.sent: dict[object, float] = {}

    def hold(self, seconds: float) -> None:
        self.held_until = max(self.held_until, time.monotonic() + min(seconds, _LONGEST_HOLD))

    def await_turn(self, deadline: float) -> None:
        """Raises TimeoutError if it would come too late."""
        while (wait := self.held_until - time.monotonic()) > 0 or (
            self.take_turn and (wait := self.take_turn())
        ):
            if time.monotonic() + wait > deadline:
                raise TimeoutError("its request limit or Retry-After leaves no time")
            time.sleep(wait + random.uniform(0, 0.02))

    def is_slow(self, seconds: float) -> bool:
        return _older_than(self.begun, seconds)

    def is_silent(self, seconds: float) -> bool:
        """Its last word was a failure, or it has let a request wait and answered no other."""
        quiet = time.monotonic() - self.answered_at > seconds
        return self.failed_at > self.answered_at or (quiet and _older_than(self.sent, seconds))


def _older_than(requests: dict[object, float], seconds: float) -> bool:
    now = time.monotonic()
    return now - min(list(requests.values()), default=now) > seconds
