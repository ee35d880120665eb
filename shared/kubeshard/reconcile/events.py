"""Hands the Kubernetes Events of a pass to a recorder, which sends them in the background."""

from typing import Any, NamedTuple, Protocol

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.key import Key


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


class Events:
    """Records the Events of one pass."""

    def __init__(self, key: Key, controller: Controller[Any], recorder: Recorder) -> None:
        self._key = key
        self._component = controller.component
        self._recorder = recorder
        self.are_enabled = bool(controller.component)

    def record(
        self, obj: Resource, reason: str, message: str, *, warning: bool, once: bool = False
    ) -> None:
        if not self.are_enabled:
            raise TypeError(f"controller {self._key.controller} was declared with `events=False`")
        key, kind = self._key, "Warning" if warning else "Normal"
        self._recorder.record(
            Event(key.cluster, self._component, obj, kind, reason, message, once, key.stored)
        )
