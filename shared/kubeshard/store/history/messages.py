"""The trigger of an enqueue, and the passes in a key's history, as Redis holds them.

A *trigger* is what has enqueued a key. Every enqueue stores one, so it has to be cheap to make and
to compare. It is one string: a reason, and for some reasons also a trace context, a kind and a
name, all joined by tabs.

A reason begins with a digit, its rank. When a key is enqueued several times before its pass, it
keeps the first trigger of the highest rank.
"""

from typing import NamedTuple

import msgspec

from kubeshard.shortening import shorten

# Nothing new has happened. A key that only these have enqueued may be keeping itself busy.
NOTHING_NEW = "0"
OWN_WRITE, UNKNOWN = "0own_write", "0unknown"

TIMER, RETRY, RESYNC = "1timer", "1retry", "1resync"
LISTING, DEPLOY, RECOVERY = "1listing", "1deploy", "1recovery"

CHANGED, OWNER_CHANGED, WAKE, REQUEUE = "2changed", "2owner_changed", "2wake", "2requeue"

MOST_PASSES = 5
"""In the history of one key."""

MOST_KEYS, MOST_KEYS_OF_A_PARTITION = 10_000, 1_000
"""How many keys have a history: on a single primary, and in each partition of a Redis Cluster."""

_LONGEST_NAME = 320  # any object's name fits, but a key's may be longer
_PHRASES = {
    OWN_WRITE: "its own write to {kind} {name}",
    UNKNOWN: "something unknown",
    TIMER: "a timer",
    RETRY: "a retry",
    RESYNC: "a resync",
    LISTING: "a listing of {kind}",
    DEPLOY: "a deploy or restart",
    RECOVERY: "recovery from a fault",
    CHANGED: "a change of {kind} {name}",
    OWNER_CHANGED: "a change of an owner that it looked up",
    WAKE: "ctx.wake in {kind} {name}",
    REQUEUE: "a requeue",
}
_PHRASE_OF = {ranked[1:]: phrase for ranked, phrase in _PHRASES.items()}


class Trigger(msgspec.Struct, frozen=True):
    reason: str
    """One of the reasons above, without its rank."""
    kind: str = ""
    """Of the object or the listing. For `wake`, the controller that called it."""
    name: str = ""

    @property
    def is_retry(self) -> bool:
        return self.reason == RETRY[1:]

    def __str__(self) -> str:
        return _PHRASE_OF[self.reason].format(kind=self.kind or "what it watches", name=self.name)


def read_trigger(stored: bytes | None, failures: int) -> tuple[Trigger, str]:
    """Also returns the `traceparent` of the watch event, which is empty unless that was traced.

    `failures` is how many of the key's passes have failed in a row.
    """
    text = stored.decode() if stored else UNKNOWN
    reason, traceparent, kind, name = text.split("\t", 3) if "\t" in text else (text, "", "", "")
    if reason == TIMER and failures:  # a backoff uses the same timer as `ctx.again_after`
        reason = RETRY
    return Trigger(reason[1:], kind, shorten(name, _LONGEST_NAME)), traceparent


class Written(msgspec.Struct):
    """A write that the API server has accepted."""

    verb: str
    kind: str
    name: str
    fields: list[str]
    """Their names. It is empty for a write of the whole object, such as a create."""
    more_fields: int

    def __str__(self) -> str:
        fields = [*self.fields, *([f"{self.more_fields:,} more"] if self.more_fields else [])]
        return f"{self.verb} {self.kind} {self.name}: {', '.join(fields)}".removesuffix(": ")


class Details(msgspec.Struct, array_like=True):
    """What only the worker knows of a pass. Times are in seconds."""

    trigger: Trigger
    waited: float | None = None
    took: float | None = None
    writes: list[Written] = []
    more_writes: int = 0
    trace_id: str = ""


class NotablePass(NamedTuple):
    """A pass that wrote or failed."""

    result: str
    error: str
    """Its type and place. Its message is left out, since that may quote a value."""
    is_bare_retry: bool
    """It was a retry, and wrote nothing. Such passes share one entry if they fail alike."""
    details: bytes
    """`Details` as MessagePack, or empty if the worker never reported on the pass."""


class StoredPass(NamedTuple):
    ended_at: int
    times: int
    notable: NotablePass
