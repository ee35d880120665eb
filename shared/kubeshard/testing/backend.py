"""Stands in for Redis. It makes each view from a cluster in memory, as a producer would."""

import time
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from kubeshard.api.controller import DECLARED
from kubeshard.api.resource import decode_head
from kubeshard.api.view import ASKED, View
from kubeshard.key import Key
from kubeshard.store.cache.messages import WatchRequest
from kubeshard.store.owners.cache import OwnerCache
from kubeshard.store.workqueue.during_pass import Intent
from kubeshard.store.workqueue.messages import Claim
from kubeshard.testing.cluster import MemoryCluster


class MemoryLimit:
    def __init__(self) -> None:
        self.per: Mapping[float, int] = {}
        self._times: list[float] = []
        self._paused_until = 0.0

    def take(self, spare: float = 0) -> float:
        now, free_at = time.monotonic(), self._paused_until
        for seconds, most in self.per.items():
            if len(self._times) >= (allowed := max(1, int(most * (1 - spare)))):
                free_at = max(free_at, self._times[-allowed] + seconds)
        if free_at <= now:
            self._times.append(now)
        return max(0, free_at - now)

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)


class MemoryBackend:
    """It has one key, to which all the cluster's objects belong. That key never loses its lease."""

    owner_cache: OwnerCache | None = None

    def __init__(self, cluster: MemoryCluster) -> None:
        self._cluster = cluster
        self._limits: defaultdict[str, MemoryLimit] = defaultdict(MemoryLimit)
        self.states: dict[type, dict[str, bytes]] = {}
        """By their type, and then by the name of their key."""
        self.enqueued: list[Key] = []

    def read_bodies(
        self, cluster: str, view: View, name: str, request: WatchRequest | None
    ) -> list[bytes]:
        return list(self._bodies(view).values())

    def read_names(
        self, cluster: str, view: View, name: str, request: WatchRequest | None
    ) -> list[str]:
        return list(self._bodies(view))

    def count_objects(
        self, cluster: str, view: View, name: str, request: WatchRequest | None
    ) -> int:
        return len(self._bodies(view))

    def read_body(self, cluster: str, view: View, name: str, full_name: str) -> bytes:
        return self._bodies(view).get(full_name, b"")

    def before_acting(self, claim: Claim, intent: Intent) -> None:
        self.enqueued += intent.enqueue

    def read_state(self, subqueue: str, shape: type, name: str, since: float) -> bytes | None:
        return self.read_states(subqueue, shape).get(name)

    def read_states(self, subqueue: str, shape: type) -> dict[str, bytes]:
        return self.states.get(shape, {})

    def has_controller(self, cluster: str, name: str) -> bool:
        return any(controller.name == name for controller in DECLARED)

    def watch_error(self, cluster: str, watch: str) -> str:
        return ""

    def limit(self, name: str, per: Mapping[float, int]) -> MemoryLimit:
        self._limits[name].per = per
        return self._limits[name]

    def now(self) -> float:
        return time.time()

    def is_first_installation(self, cluster: str, controller: str) -> bool:
        return True

    def _bodies(self, view: View) -> dict[str, bytes]:
        bodies = {}
        for name, obj in self._cluster.objects_of(view.source.api, view.source.kind).items():
            raw = msgspec.Raw(msgspec.json.encode(obj))
            entry = view.entry(head := decode_head(raw), raw)
            is_chosen = entry.keys and view.selector.matches(head.metadata.labels)
            if is_chosen or view.controller != ASKED:
                bodies[name] = entry.body
        return bodies
