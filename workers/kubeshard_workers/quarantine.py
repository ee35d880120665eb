"""Starts suspects apart from one another, so that the one that kills its worker can be told.

A suspect is a key that has lost its lease, as all the keys of a dying worker do.
"""

import time
from collections import deque
from collections.abc import Collection, Iterable

from kubeshard.store.messages import decode
from kubeshard.store.workqueue.messages import Claim, Outcome, Suspicion

# After most deaths no key is to blame, and slow passes must not then run strictly one by one. So
# the next suspect starts after this long. If the worker dies again, both are run alone next time.
_HEAD_START = 0.25


class Quarantine:
    def __init__(self) -> None:
        self.waiting: deque[Claim] = deque()
        self._running: dict[str, Claim] = {}
        self._released_at = 0.0

    def screen(self, claims: list[Claim], hung: Collection[Claim]) -> list[Claim]:
        """Keeps the suspects among the claims. Returns the others, and any suspect that is next."""
        self.waiting += (claim for claim in claims if claim.suspicion)
        if not self.waiting:
            return claims
        free = [claim for claim in claims if not claim.suspicion]
        running = [claim for claim in self._running.values() if claim not in hung]
        if running and (
            time.monotonic() - self._released_at < _HEAD_START
            or any(map(_must_be_alone, [self.waiting[0], *running]))
        ):
            return free
        suspect, self._released_at = self.waiting.popleft(), time.monotonic()
        self._running[suspect.key.stored] = suspect
        return [*free, suspect]

    def note(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes if self._running else ():
            self._running.pop(outcome.key, None)

    def withdraw(self, claimed_before: float) -> list[Claim]:
        stale = []
        while self.waiting and self.waiting[0].claimed_at <= claimed_before:
            stale.append(self.waiting.popleft())
        return stale


def _must_be_alone(claim: Claim) -> bool:
    return decode(Suspicion, claim.suspicion).must_be_alone
