"""What passes and producers tell the scripts about scopes.

A scope has an *id*, which is a hash of all that it chooses by, and a *name*, which is its cluster,
`SCOPE_PREFIX` and the id. That name stands where a view's does in COMPLETE, WAITING and topics.

The keys in a shared view's cache entry are `BODIES` and then the ids of the object's scopes. The
body is stored only under `BODIES`. Under each id, the object has an empty value.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kubeshard.api.scope import ALL
from kubeshard.store.watches.messages import Request

BODIES = ALL
SCOPE_PREFIX = "\t_scope/"


class StoredScope(NamedTuple):
    view: str
    per_object_prefix: str
    """Set for `ctx.watch(wakes=...)`: each object then has a key, which is this and its name."""


class ScopeRequest(NamedTuple):
    """A pass's read of a scope, which also asks the producers to keep the scope filled."""

    key: str
    token: str
    scope_id: str
    scope: bytes
    per_object_prefix: str
    watches: Sequence[Request]
    """The watch of the whole cluster, and that of the scope's namespace if it has just one."""


class ScopeRead(NamedTuple):
    """How the read of a complete scope has begun."""

    view: str
    bodies: list[bytes] | None
    """Given if they were asked for, unless they have to be read in pieces."""


class Move(NamedTuple):
    scope_id: str
    watch: Request


class ScopesIngested(NamedTuple):
    handled: int
    """How many of the objects the script has got to."""
    changed: int
    traced: Sequence[bytes]
    """As in `Ingested`."""
