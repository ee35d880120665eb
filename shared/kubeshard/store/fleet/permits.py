"""Divides `Controller(concurrency=)` among the workers. A permit lets one pass run."""

from typing import NamedTuple

from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

_SHARE = Script("fleet.share_permits", runs_when_full=True)


class Demand(NamedTuple):
    limit: int
    """For all workers together."""
    held: int
    """The permits that this worker uses, or may start to use before it gets the answer."""
    wanted: int


class Holding(NamedTuple):
    """What Redis keeps of one worker."""

    held: int
    wanted: int
    expires_at: int
    in_line_since: int
    """Permits that cannot be divided evenly go to the workers for which this is earliest."""
    turn_ends_at: int
    """When it goes to the back of that line. It is 0 until the worker has got its whole part."""


def share_permits(store: Store, controller: str, worker: str, demand: Demand) -> int:
    """Returns how many passes the worker may run at once from now on."""
    return int(store.run(_SHARE, controller=controller, worker=worker, demand=demand))
