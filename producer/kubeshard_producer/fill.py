"""Fills new scopes from one listing, while their watch goes on for the other scopes.

The listing is usually ahead of the watch, and the cache must never go back in time. So the new
scopes get the watch's events from the start, and take from the listing only those objects that the
watch has nothing to say about. They are complete once the watch has delivered the rest.
"""

from collections.abc import Callable, Collection, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import msgspec

from kubeshard.api.resource import Head
from kubeshard_producer.listing import Listing


class Fill:
    """Only the watch's thread calls it. A thread of its own fetches the pages."""

    def __init__(
        self,
        ids: Collection[str],
        listing: Listing,
        turn: AbstractContextManager[object],
        on_batch: Callable[[], None],
    ) -> None:
        """The listing takes place within `turn`. `on_batch` is called from the other thread."""
        self.ids = frozenset(ids)
        self.listing = listing
        self._on_batch = on_batch
        self._batches = _in_turn(listing, turn)
        self._fetcher = ThreadPoolExecutor(1)
        self._has_ended = False
        self._listed: set[str] = set()
        self._newest = 0
        self._heard: dict[str, int] = {}
        """The objects that have had an event: its version, or 0 if it left them in no new scope."""
        self._fetch()

    def take_batch(self) -> list[msgspec.Raw]:
        """Empty if none has arrived. Raises the listing's error."""
        if self._has_ended or not self._upcoming.done():
            return []
        batch = self._upcoming.result()
        self._has_ended = batch is None
        if batch is not None:
            self._fetch()
        return batch or []

    def note_event(self, head: Head, scopes: Collection[str]) -> None:
        metadata, is_chosen = head.metadata, not self.ids.isdisjoint(scopes)
        self._heard[metadata.full_name] = int(metadata.resource_version) if is_chosen else 0

    def note_listed(self, head: Head, scopes: Collection[str], position: int) -> bool:
        """True if the object is to be stored. `position` is the version that the watch is at."""
        if self.ids.isdisjoint(scopes):
            return False
        name, version = head.metadata.full_name, int(head.metadata.resource_version)
        self._listed.add(name)
        self._newest = max(self._newest, version)
        return version <= position and name not in self._heard

    def is_complete(self, position: int) -> bool:
        """Whether the scopes are now no older than the listing.

        It would not do to wait until the watch reaches the listing's version, since the watch of a
        quiet kind may stay behind it.
        """
        if not self._has_ended or position < self._newest:
            return False
        # An older event has put an object into a scope, but the listing lacks it. So the event with
        # which it leaves is still to come.
        listed_at = int(self.listing.version)
        return not any(
            0 < version <= listed_at and name not in self._listed
            for name, version in self._heard.items()
        )

    def close(self) -> None:
        self._fetcher.submit(self._batches.close)
        self._fetcher.shutdown(wait=False)

    def _fetch(self) -> None:
        self._upcoming = self._fetcher.submit(next, self._batches, None)
        self._upcoming.add_done_callback(lambda _: self._on_batch())


def _in_turn(
    listing: Listing, turn: AbstractContextManager[object]
) -> Generator[list[msgspec.Raw], None, None]:
    with turn:
        yield from listing
