"""The updates that a pass has sent. Their watch events, or echoes, may enqueue the same key."""

from dataclasses import dataclass

from kubeshard.api.json_paths import Patch
from kubeshard.api.view import View
from kubeshard.key import scoped
from kubeshard.store.workqueue.messages import Echo

_MOST_REPLY_BYTES = 4 << 20


@dataclass(slots=True)
class Update:
    """A write to an object that exists already."""

    views: list[View]
    """Those of the controller that can show the object."""
    name: str
    body: Patch
    reply: bytes = b""


class UpdateLog:
    def __init__(self) -> None:
        self.updates: list[Update] = []
        self._announced = 0
        self._reply_bytes = 0

    def add(self, update: Update) -> Update:
        if self.updates:
            # Bodies and replies are kept only to notice a key that keeps waking itself. The first
            # few are enough for that, and a pass may update hundreds of large objects.
            last = self.updates[-1]
            self._reply_bytes += len(last.reply)
            if self._reply_bytes > _MOST_REPLY_BYTES:
                last.body, last.reply = {}, b""
        self.updates.append(update)
        return update

    def new_echoes(self, cluster: str) -> list[Echo]:
        """Those of the updates that have been added since `mark_announced`."""
        return [
            Echo(scoped(cluster, view.name), update.name)
            for update in self.updates[self._announced :]
            for view in update.views
        ]

    def mark_announced(self) -> None:
        self._announced = len(self.updates)
