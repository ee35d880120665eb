"""What producers and workers say of themselves, for `status` and for each other."""

from collections.abc import Sequence

import msgspec

from kubeshard.key import SEPARATOR
from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

FOLLOWING, LISTING, FAILING, UNHELD = "following", "listing", "failing", "unheld"
"""The states of a watch. An unheld one is wanted, but no live producer has it."""

_REPORT_PROBLEMS = Script("fleet.report_problems", runs_when_full=True)


class WatchState(msgspec.Struct):
    cluster: str
    watch: str
    state: str = UNHELD
    staleness: float | None = None
    """Seconds since the watch last got a byte. Up to a minute is normal for a quiet one."""
    error: str = msgspec.field(default="", name="trouble")
    path: str = ""
    """A request that lists the same objects."""
    version: str = ""
    """Of the last event that has been dealt with."""


class Coverage(msgspec.Struct):
    """Which keys a worker could run."""

    fleet: str
    """The same for workers whose settings choose the same clusters."""
    shards: Sequence[int]
    controllers: Sequence[str]
    unserved: Sequence[str]
    """The clusters and subqueues that it cannot serve after all."""

    def includes(self, subqueue: str) -> bool:
        cluster, _, controller = subqueue.partition(SEPARATOR)
        is_excepted = cluster in self.unserved or subqueue in self.unserved
        return controller in self.controllers and not is_excepted


class SubqueueLimit(msgspec.Struct):
    """How many passes of one controller in one cluster a worker runs at once, at most and now."""

    cluster: str
    controller: str
    limit: int
    running: int


class Serving(msgspec.Struct):
    """What a worker is doing."""

    parked: Sequence[str]
    """The clusters that do not answer it."""
    running: int
    hung: Sequence[str]
    """Some of the keys whose passes have outlasted their timeout."""
    wrong: Sequence[str]
    """The clusters and subqueues that it leaves alone, as it has another cluster under a name."""
    limit: int
    """The most passes that it runs at once, for now."""
    limits: Sequence[SubqueueLimit]
    """Of its busiest subqueues."""


class WorkerDetails(msgspec.Struct):
    coverage: Coverage
    serving: Serving


decode_details = msgspec.msgpack.Decoder(WorkerDetails).decode


def report_problems(store: Store, process: str, problems: Sequence[str]) -> None:
    """Replaces what the process wants `status` to show. It lapses unless it is renewed."""
    store.run(_REPORT_PROBLEMS, process=process, problems=problems)
