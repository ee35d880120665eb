"""How long to ask the server to keep one watch open.

The server sends a bookmark about once a minute, and another 2 s before the timeout. Bookmarks keep
the checkpoint from expiring while only objects that the watch does not select change. A load
balancer that closes idle connections sooner than that lets none through, unless the watch is
short enough to end first.
"""

import math
import random
import time

_LONGEST, _BOOKMARK_EVERY = 600, 65
_SHORTEST_WITH_A_BOOKMARK = 3
_MARGIN = 0.8
_REMEMBER_IDLE_LIMIT = 3600


class WatchTimeout:
    def __init__(self, silence: float) -> None:
        """`silence` is how long the reader waits for a byte before it reconnects."""
        self._silence = silence
        self.gets_bookmarks = False
        self._idle_at_last_cut = math.inf
        self._was_just_cut = False
        self._short_until = 0.0

    def next_seconds(self) -> int:
        # Without bookmarks, only the server's own timeout tells a quiet watch from a dead one.
        expects_bookmarks = self.gets_bookmarks and self._silence > _BOOKMARK_EVERY
        seconds = _spread(_LONGEST if expects_bookmarks else self._silence * _MARGIN)
        if self._was_just_cut or time.monotonic() < self._short_until:
            short = max(_SHORTEST_WITH_A_BOOKMARK, _spread(self._idle_at_last_cut * _MARGIN))
            seconds = min(seconds, short)
        self._was_just_cut = False
        return seconds

    def note_cut(self, idle: float) -> None:
        """The watch ended early, `idle` seconds after its last byte.

        One cut may be a server's restart, and shortens only the next watch. A second after about
        the same time shows a load balancer's limit, which is then kept to for an hour.
        """
        if math.isclose(idle, self._idle_at_last_cut, rel_tol=0.1):
            if idle > _SHORTEST_WITH_A_BOOKMARK:
                self._short_until = time.monotonic() + _REMEMBER_IDLE_LIMIT
        else:
            self._short_until = 0
        self._idle_at_last_cut, self._was_just_cut = idle, True


def _spread(longest: float) -> int:
    """So that watches which began together do not reconnect together."""
    return math.ceil(longest * random.uniform(0.5, 1))
