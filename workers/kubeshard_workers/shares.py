"""How many passes may run at once in a worker, and in each cluster, controller and subqueue of it.

Each pass counts against four limits, called *shares*: the worker's, its cluster's, its
controller's and its subqueue's. If the worker has several clusters or controllers, one of them
gets three quarters of the worker's limit. So when one hangs, the others have room left.

`--concurrency` fixes the worker's limit. Without it, that limit follows the worker's CPU and
memory, and each subqueue also has an `AdaptiveLimit`.
"""

from collections import defaultdict
from collections.abc import Iterable

from kubeshard.settings import INITIAL_CONCURRENCY
from kubeshard_workers.headroom import Headroom, most_threads

WORKER = ""
"""The name of the worker's own share. `shares_of` names the others."""


class Shares:
    """Not safe for several threads at once."""

    def __init__(self, fixed: int | None, *, many_clusters: bool, many_controllers: bool) -> None:
        self.fixed = fixed
        self.most = fixed or max(INITIAL_CONCURRENCY, most_threads())
        self._many_clusters, self._many_controllers = many_clusters, many_controllers
        self.used: defaultdict[str, int] = defaultdict(int)
        self.peak = 0
        """The most of the worker's share that was in use since the last `adapt`."""
        self._resize(fixed or INITIAL_CONCURRENCY)

    def count(self, shares: Iterable[str], change: int) -> None:
        for share in shares:
            self.used[share] += change
        self.peak = max(self.peak, self.used[WORKER])

    def adapt(self, headroom: Headroom) -> None:
        """Sets the worker's limit from how it has fared since the last call."""
        size, peak, self.peak = self.of_worker, self.peak, self.used[WORKER]
        if headroom is Headroom.OVERDRAWN:
            size = size * 3 // 4
        elif headroom is Headroom.AMPLE and 2 * peak >= size:
            size = min(self.most, 2 * size)
        elif 4 * peak < size:  # the next work may be of a kind that needs more CPU
            size = size * 7 // 8
        self._resize(max(INITIAL_CONCURRENCY, size))

    def _resize(self, size: int) -> None:
        self.of_worker = size
        self.of_cluster = _all_but_a_quarter(size) if self._many_clusters else size
        self.of_controller = _all_but_a_quarter(size) if self._many_controllers else size
        # This is the lowest, or one hung subqueue would use up the share of its whole cluster and
        # that of its whole controller.
        self.of_subqueue = (
            _all_but_a_quarter(self.of_cluster) if self._many_controllers else self.of_cluster
        )


def _all_but_a_quarter(size: int) -> int:
    """Leaves at least one to others, unless there is only one."""
    return max(1, size - max(1, size // 4))
