"""When a key is to run again even if nothing changes."""

import math

_LONGEST_DELAY = 10 * 365 * 86400


class Schedule:
    def __init__(self) -> None:
        self.delay = math.inf
        """In seconds from the end of the pass."""

    @property
    def is_set(self) -> bool:
        return self.delay != math.inf

    def again_after(self, seconds: float) -> None:
        """The earliest request wins."""
        if math.isnan(seconds):  # it would count as 0, and the key would never rest
            raise ValueError("the delay for `again_after` is not a number")
        self.delay = min(self.delay, max(0, seconds), _LONGEST_DELAY)
