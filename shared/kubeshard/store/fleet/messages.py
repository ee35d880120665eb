"""What processes and the scripts about the whole fleet tell each other."""

from typing import NamedTuple

BUCKET_MS, BUCKETS = 10_000, 361
"""Passes are added up in buckets of this length. The ring holds an hour, and the present one."""


class LiveProducer(NamedTuple):
    name: str
    group: str


class Report(NamedTuple):
    made_at: int
    watches: bytes
    """A list of `WatchState`, as MessagePack."""


class Registration(NamedTuple):
    worker: str
    joined_at: int
    """In microseconds. The worker brings this back, so that it keeps its age through a flush."""
    heard_at: int
    has_left: bool
    """It has said goodbye, and so has not crashed."""
    details: bytes
    """A `Coverage` and a `Serving`, as MessagePack."""


class Tally(NamedTuple):
    passes: int
    errors: int
    waited_ms: int
    """For how long the keys of those passes were due, in all."""


class Bucket(NamedTuple):
    number: int
    """Its beginning, divided by BUCKET_MS."""
    tally: Tally


class Heartbeat(NamedTuple):
    joined_at: int
    has_producer: bool
    is_first: bool
    """No worker has called before, or Redis has lost what they said."""
    departed: list[Registration]
    live: list[Registration]
    """Only given if some have departed."""


class Problems(NamedTuple):
    expires_at: int
    texts: list[str]


class Bid(NamedTuple):
    """A producer's request to read a cluster under a name."""

    cluster: str
    uid: str
    """Empty until the producer has reached the cluster."""
    level: str
    """See `Cluster.exempt_level`."""
    since: int
    """From the last `Standing` in which this very cluster was accepted, or 0."""
    is_fresh: bool
    """The cluster has answered just now. Only then can it take the name back from a later one."""
    outwaited: int
    """The name is taken over if its `heard_at` is still this: its holder has gone silent."""


class Standing(NamedTuple):
    """The answer to a `Bid`."""

    since: int
    """When the cluster got the name. It is 0 if the bid was not accepted."""
    contested: bool
    """Another producer has found another cluster under the name."""
    heard_at: int
    """When a bid for the name was last accepted, or 0."""
    is_held: bool
    """That was within a lease."""


class Settled(NamedTuple):
    """Which cluster the producers read under a name. `uid` is empty until one has reached it."""

    is_named: bool
    """Some producer has a cluster of that name."""
    uid: str
    level: str


class Window(NamedTuple):
    span_ms: int
    most: int


class ProducerReport(NamedTuple):
    name: str
    report: Report | None


class FleetOverview(NamedTuple):
    now: int
    producers: list[ProducerReport]
    workers: list[Registration]
    problems: list[str]
