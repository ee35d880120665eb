"""Test doubles."""

import math
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import msgspec

from kubeshard.applied import Manifest
from kubeshard.key import Key
from kubeshard.merge_patch import Change
from kubeshard.owners import NodeInvalidOwner, OwnerKey
from kubeshard.owners.errors import NODE_IS_NO_OWNER
from kubeshard.process.logs import log
from kubeshard.recorder import Event
from kubeshard.resource import Resource, is_named
from kubeshard.shapes import to_json
from kubeshard.status_gaps import status_gaps

R = TypeVar("R", bound=Resource)

__all__ = ["FakeContext", "FakeOwnerFetcher", "FakeRecorder", "FakeWorkQueue", "NilOwnerFetcher"]


class FakeContext:
    """For calling a reconcile function directly. It reads what is added, and keeps each write.

    Whatever is added is related to the key. Writes do not change what is read.
    """

    def __init__(self, name: str = "default/test") -> None:
        self.key, self.log = Key("test", "test", name), log
        self.statuses: list[dict[str, Any]] = []
        """The merge patches, as they would be sent."""
        self.patches: list[dict[str, Any]] = []
        self.created: list[dict[str, Any]] = []
        self.applied: list[dict[str, Any]] = []
        self.deleted: list[Resource] = []
        self.events: list[str] = []
        self.record: msgspec.Struct | None = None
        self.delay = math.inf
        self._objects: list[Resource] = []
        self._stored: dict[int, dict[str, Any]] = {}

    def add(self, resource: type[R], manifest: dict[str, Any]) -> R:
        self._objects.append(obj := resource.from_dict(manifest))
        self._stored[id(obj)] = to_json(manifest)
        return obj

    def related(self, resource: type[R]) -> list[R]:
        return [obj for obj in self._objects if type(obj) is resource]

    def one(self, resource: type[R], name: str | None = None) -> R | None:
        return next((obj for obj in self.related(resource) if is_named(obj, name)), None)

    def fetch(self, resource: type[R], name: str) -> R | None:
        return next((obj for obj in self.related(resource) if obj.metadata.full_name == name), None)

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        self.statuses += filter(None, [patch := self._patch(obj, fields, True).get("status")])
        return bool(patch)

    def patch(self, obj: Resource, /, **fields: object) -> bool:
        self.patches += filter(None, [patch := self._patch(obj, fields, False)])
        return bool(patch)

    def create(self, resource: type[Resource], manifests: Manifest | Iterable[Manifest]) -> bool:
        self.created += [manifests] if isinstance(manifests, dict) else manifests
        return True

    def apply(self, resource: type[R], manifest: dict[str, Any]) -> R | None:
        self.applied.append(manifest)
        return self.one(resource, manifest["metadata"]["name"]) or resource.from_dict(manifest)

    def delete(self, objects: Resource | Iterable[Resource]) -> None:
        self.deleted += [objects] if isinstance(objects, Resource) else objects

    def event(
        self, obj: Resource, reason: str, message: str, *, warning: bool = False, once: bool = False
    ) -> None:
        self.events.append(f"{'Warning' if warning else 'Normal'} {reason} {message}")

    def put(self, record: msgspec.Struct | None, *, precious: bool = False) -> None:
        self.record = record

    def recall(self, shape: type) -> Any:
        return self.record

    def is_first_installation(self) -> bool:
        return True

    def outside(self) -> AbstractContextManager[None]:
        return nullcontext()

    def again_after(self, seconds: float) -> None:
        self.delay = min(self.delay, seconds)

    def _patch(self, obj: Resource, fields: dict[str, object], status: bool) -> Manifest:
        stored = self._stored.get(id(obj)) or to_json(obj)
        absent = status_gaps(obj, msgspec.json.encode(stored)).absent if status else ()
        change = Change(obj, fields, status=status, absent=absent)
        return change.against(stored) if change else {}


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
