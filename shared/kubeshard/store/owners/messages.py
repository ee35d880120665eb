"""What the owner cache's scripts take and return."""

from typing import NamedTuple

GET, INSERT, ABANDON, CLAIM_DUE, REFRESH = "get", "insert", "abandon", "claim_due", "refresh"
"""The actions of replies.lua."""


class SharedView(NamedTuple):
    """Where the objects of one well-known kind are cached. The names lack their cluster."""

    view: str
    watch: str


class Link(NamedTuple):
    """One object in a chain of owners."""

    kind: str
    full_name: str
    body: bytes
    """Empty if the cache cannot tell."""


class Lookup(NamedTuple):
    value: bytes | None
    must_ask: bool
    """The caller is to ask the API server. If this is false and there is no value, another is."""


class DueReply(NamedTuple):
    entry: str
    needs_refresh: bool
    """False for an entry that has simply expired."""
