"""The states that a write goes through until the cache shows it."""

from typing import NamedTuple

# A write is recorded in one of these three states before it is sent. If it is still in that state
# when the key is next claimed, no usable reply came, and the worker reads the live object.
CREATING, UPDATING, DELETING = "creating", "updating", "deleting"

AWAITING = "awaiting"
"""The reply gave a version. The write is settled when the watch reaches that version."""
DELETED = "deleted"
"""The reply to a delete often has no version, so the worker checks the cache for the object."""
SETTLED = "settled"
"""There is nothing to wait for, so the expectation is removed."""


class Expectation(NamedTuple):
    state: str
    detail: str = ""
    """The version for AWAITING, the request's timeout in seconds for CREATING, and the object's
    UID and version for DELETING and DELETED. A delete by name alone has none."""


class StoredExpectation(NamedTuple):
    state: str
    detail: str
    priority: int
    """That of the pass that wrote."""
    expires_at: int


class UnconfirmedWrite(NamedTuple):
    """An expectation that only a worker can settle. It comes with the key's claim."""

    write: str
    state: str
    detail: str
    age_ms: int


def write_name(watch: str, full_name: str) -> str:
    """A write is known by the watch that will show it, and by its object."""
    return f"{watch}\n{full_name}"
