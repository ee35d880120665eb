"""What the inspection scripts return. Times are in milliseconds."""

from typing import NamedTuple

from kubeshard.store.expectations.messages import StoredExpectation
from kubeshard.store.history.messages import StoredPass
from kubeshard.store.workqueue.messages import LastPass

MOST_SIZES = 5
MOST_HITS = 100


class SampledKey(NamedTuple):
    key: str
    failures: int
    last: LastPass | None


class Size(NamedTuple):
    place: str
    """A view and a namespace."""
    size: int


class PartitionOverview(NamedTuple):
    watches: list[str]
    listed_watches: list[str]
    """Those whose views are complete."""
    controllers: list[str]
    claims_in: int
    running: int
    pending_writes: int
    longest_write_wait: int
    failing: int
    failing_keys: list[SampledKey]
    stopped: int
    stopped_keys: list[SampledKey]
    blamed_keys: list[SampledKey]
    is_full: bool
    used_memory: int
    max_memory: int
    largest: list[Size]


class PendingWrite(NamedTuple):
    write: str
    expectation: StoredExpectation


class ReadView(NamedTuple):
    watch: str
    is_complete: bool
    is_awaited: bool


class KeyFacts(NamedTuple):
    """Every time but `now` is counted from now, so one in the past is negative."""

    now: int
    name: str
    shard: int
    is_cached: bool
    due_at: int | None
    holder: str | None
    lease_ends_at: int | None
    is_dirty: bool
    failures: int
    retry_at: int | None
    resync_at: int | None
    paused_until: int | None
    claims_from: int
    pending_writes: int
    some_writes: list[PendingWrite]
    views: list[ReadView]
    last: LastPass | None
    history: list[StoredPass]


class Hit(NamedTuple):
    key: str
    object: str
    """The name that has matched: the key's own, or that of one of its objects."""
    is_unwell: bool


class SearchPage(NamedTuple):
    finished: int
    """How many of the places have been searched to their end."""
    cursor: str
    """In the next one."""
    hits: list[Hit]
