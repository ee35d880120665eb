"""What workers, readers and the scripts tell each other about unwell keys."""

from typing import NamedTuple

FAILING, STOPPED, BLAMED, UNDECODABLE = "failing", "stopped", "blamed", "undecodable"
"""The ways in which a key can be unwell."""

MOST_CAUSES = 20
"""For one controller in one cluster. Keys with any further cause are filed under an empty text."""


class Trouble(NamedTuple):
    """Why a pass has not succeeded."""

    state: str
    text: str
    """The error, without the parts that differ from key to key."""
    traceback: str


class Filed(NamedTuple):
    """Where a key is in the index."""

    cause: str
    """An id, which is a hash of the state and the text."""
    since: int
    passes: int
    """How many have ended badly since then. Unlike the count in FAILURES, a retry keeps it."""


class Example(NamedTuple):
    """The latest traceback of a cause, and the name of the key that it came from."""

    name: str
    traceback: str


class CauseInSubqueue(NamedTuple):
    subqueue: str
    cause: str
    state: str
    text: str
    keys: int
    since: int


class CausesPage(NamedTuple):
    cursor: str
    causes: list[CauseInSubqueue]


class FiledKey(NamedTuple):
    name: str
    filed: Filed
    error: str
    retry_at: int | None
