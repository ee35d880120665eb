"""The last hour's passes, errors and queue wait, which workers report with their heartbeats."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import BUCKET_MS, Bucket, Tally
from kubeshard.store.messages import unpack

_BUCKET = BUCKET_MS // 1000
_HOUR = 3600 // _BUCKET
_SPANS = {300: 10, 900: 20, 3600: 60}
"""In seconds: how far back a series goes, and how much each of its points covers."""


class Totals(msgspec.Struct, frozen=True):
    passes: int
    errors: int
    mean_wait: float | None
    """Seconds from a key falling due to its pass. None without a pass."""


class Series(NamedTuple):
    step: int
    """The seconds that each point covers."""
    points: tuple[Totals | None, ...]
    """The latest last. A point is None if it is older than what Redis holds."""


class Activity:
    def __init__(self, store: Store, now: float) -> None:
        self._now = int(now) // _BUCKET
        self._began = int(store.command("GET", store.key(keys.ACTIVITY_BEGAN)) or self._now)
        stored = store.command("HVALS", store.key(keys.ACTIVITY))
        self._tallies = dict(unpack(Bucket, each) for each in stored)

    def last_hour(self) -> Totals:
        return self._total(range(self._now - _HOUR + 1, self._now + 1))

    def series(self) -> Series:
        """It spans an hour, or less while Redis holds only a few minutes.

        The present bucket is left out, since it is not full and would look like a drop.
        """
        held = (self._now - self._began) * _BUCKET
        span = next((each for each in _SPANS if each >= held), max(_SPANS))
        width = _SPANS[span] // _BUCKET
        points = (
            self._total(range(first, first + width)) if first + width > self._began else None
            for first in range(self._now - span // _BUCKET, self._now, width)
        )
        return Series(_SPANS[span], tuple(points))

    def _total(self, numbers: Iterable[int]) -> Totals:
        tallies = [self._tallies.get(number, Tally(0, 0, 0)) for number in numbers]
        passes, errors, waited_ms = map(sum, zip(*tallies, strict=True))
        return Totals(passes, errors, waited_ms / passes / 1000 if passes else None)
