"""Small stand-ins for the Event recorder, a work queue and the owner lookup."""

import threading

from kubeshard.owners import NodeInvalidOwner, OwnerKey
from kubeshard.owners.errors import NODE_IS_NO_OWNER
from kubeshard.reconcile.events import Event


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


class FakeWorkQueue:
    """Stands in for a client-go style work queue: it takes everything and keeps nothing."""

    shutting_down = True

    def add(self, key: object) -> None:
        pass

    def add_after(self, key: object, seconds: float) -> None:
        pass

    def shut_down(self) -> None:
        pass

    add_rate_limited = done = forget = add
    shut_down_with_drain = shut_down

    def get(self) -> tuple[None, bool]:
        """No item, and not shut down."""
        return None, False

    def num_requeues(self, key: object) -> int:
        return 0

    def __len__(self) -> int:
        return 0


class FakeOwnerFetcher:
    """Everything but a Node is its own top owner."""

    def top_owner(self, key: OwnerKey | None) -> OwnerKey | None:
        if key and key.kind == "Node":
            raise NodeInvalidOwner(NODE_IS_NO_OWNER)
        return key


class NilOwnerFetcher:
    """Nothing has an owner."""

    def top_owner(self, key: OwnerKey | None) -> OwnerKey | None:
        return None
