"""What a worker and the daemons' scripts tell each other."""

from collections.abc import Sequence
from typing import NamedTuple

NOBODY = 0
"""In DAEMONS, the token of a daemon that waits for a worker."""

RUNNING, FAILING, ENDED, RELEASED = "running", "failing", "ended", "released"
"""The states of a daemon. A worker releases one only after it has stopped."""

MOST_FAILURES_NAMED = 15


class Report(NamedTuple):
    """A change in the state of one object's daemon. Sending it twice is safe."""

    full_name: str
    state: str
    error: str = ""


class Beat(NamedTuple):
    """One worker's heartbeat for the daemons of one subqueue."""

    subqueue: str
    token: int
    """Names the worker's lease. It is a number, so that it can be a score in DAEMONS."""
    number: int
    """It counts the heartbeats that have been sent with this token."""
    answered: int
    """The number of the last one whose reply has arrived, or 0 to ask for a lease."""
    is_leaving: bool
    reports: Sequence[Report]


class Holder(NamedTuple):
    """A worker's lease on all its daemons of one subqueue."""

    worker: str
    run_id: str
    """Of the Redis server that gave the lease. It is void on any other."""
    joined_at: int
    expires_at: int
    takes_daemons: bool
    number: int
    """Of its last heartbeat."""
    sent: Sequence[str]
    """The objects in the reply to that heartbeat. They are sent again if that reply is lost."""


class News(NamedTuple):
    """The present state of an object whose daemon the worker holds."""

    full_name: str
    body: bytes
    """Empty if the object is gone, or if the worker may no longer run its daemon."""


class BeatReply(NamedTuple):
    is_lost: bool
    """The lease has run out, or Redis has lost it. The token is of no more use."""
    news: list[News]
    keep: int | None
    """If the worker runs more daemons than this, it stops some and releases them."""
    wait_ms: int | None
    """When there will be more for the worker to do, if that is known."""


class Share(NamedTuple):
    worker: str
    daemons: int


class Failure(NamedTuple):
    full_name: str
    error: str


class SubqueueDaemons(NamedTuple):
    subqueue: str
    total: int
    shares: list[Share]
    """Of the workers whose leases are live."""
    unserved_ms: int
    """For how long no worker has found all of them running, or has taken any."""
    failing: int
    failures: list[Failure]
    """Some of those."""
    ended: int


class ObjectDaemon(NamedTuple):
    worker: str
    """Empty while it waits for one."""
    state: str
    error: str
