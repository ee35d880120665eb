"""Counts the keys that are due."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain

from kubeshard.key import SEPARATOR
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.messages import FRESH, BacklogCursor, BacklogPage

_COUNT_DUE = Script("workqueue.count_due", runs_when_full=True)


@dataclass(slots=True)
class Backlog:
    shard: int
    cluster: str
    controller: str
    due: int
    oldest: float
    """Seconds for which the oldest key has been due."""


def backlogs(store: Store) -> list[Backlog]:
    """In the order of the shards. A subqueue's fresh and background keys are listed apart.

    Partitions whose primary is away are left out. `overview` tells of those.
    """
    found, _ = store.ask_all(_of_partition)
    return sorted(chain.from_iterable(found), key=lambda each: each.shard)


def _of_partition(store: Store) -> list[Backlog]:
    found = []
    rest: BacklogCursor | None = BacklogCursor(0, FRESH, "")
    while rest:
        page, rest = decode(BacklogPage, store.run(_COUNT_DUE, **rest._asdict()))
        for each in page:
            cluster, controller = each.subqueue.split(SEPARATOR)
            found.append(Backlog(each.shard, cluster, controller, each.due, each.waited_ms / 1000))
    return found


def backlog(store: Store) -> Counter[tuple[str, str]]:
    """The number of due keys, by cluster and controller."""
    counts: Counter[tuple[str, str]] = Counter()
    for each in backlogs(store):
        counts[each.cluster, each.controller] += each.due
    return counts
