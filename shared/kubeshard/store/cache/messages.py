"""What producers and passes tell the cache's scripts.

Each cached object has an *entry* and a *body*. The body is the view of the object, and is stored
once for each key that the object belongs to. The entry is a string of three parts: the stamp of
the listing that last saw the object, a digest of its body, and the names of its keys as
MessagePack. Comparing two entries tells whether anything has changed, without reading a body.
"""

from collections.abc import Sequence
from typing import NamedTuple

STAMP_BYTES, DIGEST_BYTES = 4, 12

INCOMPLETE, WHOLE, IN_PIECES = "incomplete", "whole", "in_pieces"
"""How a read of a key's objects has begun."""


class Target(NamedTuple):
    """A view, and whom its changes enqueue."""

    view: str
    subqueue: str
    """Empty for a view that all controllers share, which has subscribers instead."""
    has_scopes: bool
    """The scopes of `ctx.watch` share it. Its entries then name scopes instead of keys."""


class Batch(NamedTuple):
    """One view's changes. Both lists are in the order of the script's `objects`."""

    target: Target
    is_written: bool
    """The controller writes this kind, so a body is stored even if only its version is new."""
    entries: Sequence[bytes]
    """Empty for an object that is gone or has no key. Without the third part if its key function
    has failed."""
    bodies: Sequence[bytes]


class Ingested(NamedTuple):
    changed: int
    has_unsettled_writes: bool
    unkeyed_changed: bool
    traced: Sequence[bytes]
    """The objects whose events have enqueued a key, if the producer traces."""


class Opened(NamedTuple):
    can_resume: bool
    position: str


class ChangedObject(NamedTuple):
    full_name: bytes
    body: bytes
    """Empty if it has been removed."""


class ViewState(NamedTuple):
    has_producer: bool
    is_current: bool
