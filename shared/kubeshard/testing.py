"""Test doubles."""

import threading

from kubeshard.recorder import Event

__all__ = ["FakeRecorder"]


class FakeRecorder:
    """Keeps events in `events` as `<type> <reason> <message>` instead of sending them.

    Past `buffer_size` they are only counted in `dropped`, since recording never blocks.
    """

    def __init__(self, buffer_size: int) -> None:
        self.buffer_size = buffer_size
        self.events: list[str] = []
        self.dropped = 0
        self._lock = threading.Lock()

    def record(self, event: Event) -> None:
        with self._lock:
            if len(self.events) < self.buffer_size:
                self.events.append(f"{event.type} {event.reason} {event.message}")
            else:
                self.dropped += 1
