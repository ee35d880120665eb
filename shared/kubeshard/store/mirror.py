"""Remembers what Redis holds for recently written objects, so that noise need not go there.

One table of fixed size serves every watch of the process. An object that has been pushed out of
it is simply sent to Redis, which compares it too.
"""

import secrets
from array import array
from collections.abc import Sequence
from functools import cache

from kubeshard.view import Entry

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
