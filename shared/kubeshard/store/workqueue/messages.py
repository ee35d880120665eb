"""What a worker and the work queue's scripts tell each other."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Final, Literal, NamedTuple

from kubeshard.key import SEPARATOR, Key
from kubeshard.store.expectations.messages import Expectation
from kubeshard.store.history.messages import NotablePass
from kubeshard.store.unwell.messages import Trouble

FRESH, BACKGROUND = 0, 1
"""The priorities. A change is fresh; a first listing, a resync and a requeue are background."""

DONE: Final = "done"
FAILED: Final = "failed"
POSTPONED: Final = "postponed"

TERMINAL = "terminal"
"""The result of a pass that raised `TerminalError`."""

INCOMPLETE, NOT_SENT = 0, 1
"""In place of a view's objects: the view is being listed, or the pass has to fetch them."""

CALL_AGAIN_MS = 250
"""How often a worker asks for more workers for keys that have already waited this long."""

LARGEST_KEY_BYTES = 64 << 20
"""What one key's large objects may take in one view."""


class StoredState(NamedTuple):
    """What `ctx.put` stores for a key."""

    shape: str
    """A fingerprint of its type."""
    value: bytes
    """Empty to drop the state."""


class NamedObject(NamedTuple):
    """The object that a key of `ctx.watch(wakes=...)` is named after."""

    view: str
    full_name: str
    body: bytes
    """Empty if there is no such object."""


class Oversized(NamedTuple):
    """A view in which the key's objects take more than LARGEST_KEY_BYTES."""

    view: str
    size: int


class Suspicion(NamedTuple):
    """What is known of a key that has lost a lease. suspects.lua explains the terms."""

    must_be_alone: bool
    """No other suspect may run beside it on the same worker."""
    wait_ms: int
    """For how much longer a blamed key stays paused."""
    inputs: str
    """A digest of its objects and its code when it last ran. Empty if that is not known."""
    is_news: bool
    """It has been blamed, and no worker has logged that yet."""


class Echo(NamedTuple):
    """The event that a key's own update will cause."""

    view: str
    full_name: str


class Act(NamedTuple):
    """An `Intent`, with the claim whose pass has it."""

    key: str
    token: str
    priority: int
    writes: Mapping[str, Expectation]
    echoes: Sequence[Echo]
    enqueue: Sequence[str]
    enqueue_priority: int
    state: StoredState | None


class IgnoredEcho(NamedTuple):
    view: str
    full_name: str
    digest: bytes
    """Of the object as the key's own update has left it."""


class Streak(NamedTuple):
    """What is remembered of a key that its own updates have enqueued, pass after pass."""

    history: bytes
    """For `self_waking.py` alone. It comes back with the next claim."""
    ignored: Sequence[IgnoredEcho]
    """While the cache shows exactly these, the key's own updates do not run it."""


class Outcome(NamedTuple):
    """How a pass has ended. Sending it twice is safe, since a token finishes a key only once."""

    key: str
    token: str
    verdict: Literal["done", "failed", "postponed"]
    """DONE clears the key's count of failures, FAILED raises it, and POSTPONED leaves it."""
    priority: int
    """With which the key is enqueued again, if this outcome does that."""
    delay_ms: int | None = None
    """After how long the key runs again."""
    resync_ms: int | None = None
    object_is_gone: bool = False
    """If so, the key's timers and history are removed."""
    expectations: Mapping[str, Expectation] = {}
    """What has become of each write."""
    awaited_views: Sequence[str] = ()
    """The views that the pass found incomplete. The key runs again once they are complete."""
    state: StoredState | None = None
    state_is_precious: bool = False
    """The worker keeps a copy of `state`, and puts it back if Redis loses it."""
    rest_ms: int = 0
    """How long the key waits for its next pass, if it was enqueued again during this one."""
    went_outside: bool = False
    result: str = ""
    """For `explain`, such as `success`. Empty if the reconcile did not run to an end."""
    error: str = ""
    trouble: Trouble | None = None
    """Set along with `error`."""
    streak: Streak | None = None
    ends_streak: bool = False
    trigger: bytes | None = None
    """That of the claim, if the pass is only postponed. The next pass then has the same."""
    notable: NotablePass | None = None
    """For the key's history, if the pass wrote or failed."""


@dataclass(slots=True, eq=False)
class Claim:
    """A key that is leased to this worker, with what its pass will need.

    Decoding would take longer than many passes do, so the fields are as Redis sent them. Those
    that hold messages are nearly always empty, and whoever reads one calls `decode` on it.
    """

    stored_key: bytes
    shard: int
    priority: int
    waited_ms: int
    failures: int
    objects: list[list[bytes] | int]
    """For each of the controller's views: the key's objects, INCOMPLETE or NOT_SENT."""
    large_bytes: int
    """The size of the objects that were too large to be sent along."""
    oversized: list[Any]
    named_objects: list[Any]
    unconfirmed_writes: list[Any]
    state_shape: bytes | None
    state: bytes | None
    after_stale_pass: int
    """1 if `ctx.after_stray` is to be true."""
    is_echo: int
    """1 if nothing but the key's own updates has enqueued it."""
    streak_history: bytes | None
    suspicion: list[Any] | None
    trigger: bytes | None = None
    """Why it was enqueued; see `history/messages.py`."""
    _: KW_ONLY
    token: str
    claimed_at: float
    """When it arrived, by this process's monotonic clock."""
    key: Key = field(init=False)
    waits_on: str | None = None
    """The cluster, or OUTSIDE, whose answer the pass is waiting for."""
    waits_since: float = 0
    was_throttled: bool = False
    """The pass has failed with a 429, so the worker runs fewer of its subqueue at once."""

    def __post_init__(self) -> None:
        self.key = Key.parse(self.stored_key.decode())

    @classmethod
    def unqueued(cls, key: Key, objects: list[list[bytes] | int], token: str = "") -> "Claim":
        """For a pass that does not come from the queue: that of a test, or a daemon's call."""
        return cls(
            stored_key=key.stored.encode(),
            shard=0,
            priority=FRESH,
            waited_ms=0,
            failures=0,
            objects=objects,
            large_bytes=0,
            oversized=[],
            named_objects=[],
            unconfirmed_writes=[],
            state_shape=None,
            state=None,
            after_stale_pass=0,
            is_echo=0,
            streak_history=None,
            suspicion=None,
            token=token,
            claimed_at=time.monotonic(),
        )

    @property
    def namespace(self) -> str:
        """The key's subqueue and namespace. Keys take turns by this."""
        cluster, controller, name = self.key
        return SEPARATOR.join((cluster, controller, name.rpartition("/")[0]))

    def hand_back(self, delay_ms: int | None = 0) -> Outcome:
        """The outcome of a claim that is given up without a pass."""
        return Outcome(
            self.key.stored, self.token, POSTPONED, self.priority, delay_ms, trigger=self.trigger
        )


OUTSIDE = ""
"""For `Claim.waits_on`: some other service than Kubernetes."""


class Lease(NamedTuple):
    key: str
    token: str


class Turn(NamedTuple):
    """The shards from which to claim keys of one priority, in that order."""

    priority: int
    shards: Sequence[int]


class KeyBug(NamedTuple):
    """A script has failed with this key. The key is retried later, and others are not affected."""

    key: str
    error: str


class ExchangeReply(NamedTuple):
    claims: list[Any]
    drained: list[int]
    wait_ms: int | None
    view_without_producer: bytes | None
    replaced_copies: list[bytes]
    bugs: list[Any]


class LastPass(NamedTuple):
    ended_at: int
    result: str
    error: str


class SubqueueBacklog(NamedTuple):
    shard: int
    subqueue: str
    due: int
    waited_ms: int
    """For how long its oldest key has been due."""


class BacklogCursor(NamedTuple):
    shard: int
    priority: int
    after: str
    """The last subqueue that has been counted there."""


class BacklogPage(NamedTuple):
    backlogs: list[SubqueueBacklog]
    rest: BacklogCursor | None


class Requeued(NamedTuple):
    subqueue: str
    keys: int
    """About how many."""
