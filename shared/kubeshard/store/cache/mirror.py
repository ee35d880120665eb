"""Remembers what Redis holds of recently written objects, as a hash of each.

Most watch events change no declared field, and with this the producer can drop them without a call
to Redis. One table of fixed size serves all the watches of a process. If an object has been pushed
out of it, its next event is simply sent to Redis, which makes the same comparison.
"""

import secrets
from array import array
from collections.abc import Sequence
from functools import cache

from kubeshard.api.view import Entry

_SLOTS = 1 << 19  # 4 MB


@cache
def _table() -> "array[int]":
    return array("q", [0]) * _SLOTS


class Mirror:
    """Starts empty. Replace it whenever Redis may hold something else than what was noted."""

    def __init__(self) -> None:
        self._salt = secrets.randbits(60)
        self._table = _table()

    def note(self, name: str, entries: Sequence[Entry] | None) -> bool:
        """False if exactly this was noted last."""
        place = hash((self._salt, name))
        # A view does not store an object that belongs to no key, whatever is in it.
        content = [
            0 if keys == [] else (digest, *(keys or ())) for keys, digest, _, _ in entries or ()
        ]
        seen = hash((place, *content))
        if self._table[place % _SLOTS] == seen:
            return False
        self._table[place % _SLOTS] = seen
        return True
