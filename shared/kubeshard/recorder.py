"""What a reconcile's Kubernetes Events are handed to."""

from typing import NamedTuple, Protocol

from kubeshard.resource import Resource


class Event(NamedTuple):
    cluster: str
    component: str
    about: Resource
    type: str
    reason: str
    message: str
    once: bool = False
    """Repeats are dropped rather than counted."""
    key: str = ""
    """Its counts are kept for as long as this key has an object."""


class Recorder(Protocol):
    def record(self, event: Event) -> None:
        """Never blocks and never raises."""
