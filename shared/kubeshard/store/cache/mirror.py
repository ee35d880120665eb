"""Remembers what Redis holds of recently written objects, as a hash of each.

Most watch events change no declared field, and with this the producer can drop them without a call
to Redis. One table of fixed size serves all the watches of a process. If an object has been pushed
out of it, its next event is simply sent to Redis, which makes the same comparison.

Each object has a pair of slots. With a single slot, one in fifty of 20,000 objects would be pushed
out, and many a batch of events would need a call to Redis for that one object.
"""

import secrets
import threading
from array import array
from collections.abc import Sequence
from functools import cache

from kubeshard.api.view import Entry

_PAIRS = 1 << 18  # 4.5 MB

# An object must never be in both of its slots, where one would keep an outdated hash. Another
# watch's thread could cause that by moving it between two steps of `note`.
_lock = threading.Lock()


@cache
def _table() -> "tuple[array[int], bytearray]":
    """The hash in each slot, and a byte that tells apart the two objects of a pair."""
    return array("q", [0]) * (2 * _PAIRS), bytearray(2 * _PAIRS)


class Mirror:
    """Starts empty. Replace it whenever Redis may hold something else than what was noted."""

    def __init__(self) -> None:
        self._salt = secrets.randbits(60)
        self._hashes, self._tags = _table()

    def note(self, name: str, entries: Sequence[Entry] | None) -> bool:
        """False if exactly this was noted last."""
        place = hash((self._salt, name))
        # A view does not store an object that belongs to no key, whatever is in it.
        content = [
            0 if keys == [] else (digest, *(keys or ())) for keys, digest, _, _ in entries or ()
        ]
        seen = hash((place, *content))
        hashes, tags = self._hashes, self._tags
        slot, tag = 2 * (place % _PAIRS), place // _PAIRS % 256
        with _lock:
            if tags[slot] != tag:
                if tags[slot + 1] == tag:
                    slot += 1
                else:  # the object that came first gives way
                    hashes[slot + 1], tags[slot + 1], tags[slot] = hashes[slot], tags[slot], tag
            is_new, hashes[slot] = hashes[slot] != seen, seen
        return is_new
