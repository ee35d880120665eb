"""Staggers the passes of keys that may have killed a worker, to find out which one did.

A suspect is a key whose lease ran out during a pass. That happens to all the keys of a worker that
dies, so a key can be blamed only if a worker dies while it is the only suspect running. Ordinary
keys are not held up. See also crashes.py and suspects.lua.
"""

import time
from collections import deque
from collections.abc import Collection, Iterable

from kubeshard.store.messages import decode
from kubeshard.store.workqueue.messages import Claim, Outcome, Suspicion

# Most workers die for reasons that have nothing to do with a key, and running all their slow passes
# one by one would take long. So the next suspect starts after this many seconds even if the last
# still runs. If the worker dies again, each of them runs alone next time.
_HEAD_START = 0.25


class Quarantine:
    def __init__(self) -> None:
        self.waiting: deque[Claim] = deque()
        self._running: dict[str, Claim] = {}
        self._released_at = 0.0

    def screen(self, claims: list[Claim], hung: Collection[Claim]) -> list[Claim]:
        """Holds back the suspects.

        Returns the other claims, and one suspect if its turn has come.
        """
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
        """Takes note of finished passes, so that the next suspect can start."""
        for outcome in outcomes if self._running else ():
            self._running.pop(outcome.key, None)

    def withdraw(self, claimed_before: float) -> list[Claim]:
        """Removes and returns the suspects that have been waiting since before that time."""
        stale = []
        while self.waiting and self.waiting[0].claimed_at <= claimed_before:
            stale.append(self.waiting.popleft())
        return stale


def _must_be_alone(claim: Claim) -> bool:
    return decode(Suspicion, claim.suspicion).must_be_alone
