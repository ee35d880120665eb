"""Stands in for Redis. It makes each view from a cluster in memory, as a producer would."""

import time
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from kubeshard.api.controller import DECLARED
from kubeshard.api.resource import decode_head
from kubeshard.api.scope import AskedScope, ScopeMatcher
from kubeshard.api.view import View
from kubeshard.key import Key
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


class MemoryScope:
    def __init__(self, cluster: MemoryCluster, asked: AskedScope) -> None:
        self._cluster = cluster
        self._asked = asked

    def bodies(self) -> list[bytes]:
        return list(self._by_name().values())

    def names(self) -> list[str]:
        return list(self._by_name())

    def count(self) -> int:
        return len(self._by_name())

    def body(self, full_name: str) -> bytes:
        return self._by_name().get(full_name, b"")

    def watch(self) -> str:
        return str(self._asked.views[0].source)

    def _by_name(self) -> dict[str, bytes]:
        return bodies_in(self._cluster, self._asked.views[0], ScopeMatcher(self._asked.scope))


class MemoryBackend:
    """It has one key, to which all the cluster's objects belong. That key never loses its lease."""

    owner_cache: OwnerCache | None = None

    def __init__(self, cluster: MemoryCluster) -> None:
        self._cluster = cluster
        self._limits: defaultdict[str, MemoryLimit] = defaultdict(MemoryLimit)
        self.states: dict[type, dict[str, bytes]] = {}
        """By their type, and then by the name of their key."""
        self.enqueued: list[Key] = []

    def read_bodies(self, cluster: str, view: View, name: str) -> list[bytes]:
        return list(bodies_in(self._cluster, view).values())

    def count_objects(self, cluster: str, view: View, name: str) -> int:
        return len(bodies_in(self._cluster, view))

    def scope_reader(self, claim: Claim, asked: AskedScope) -> MemoryScope:
        return MemoryScope(self._cluster, asked)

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


def bodies_in(
    cluster: MemoryCluster, view: View, scope: ScopeMatcher | None = None
) -> dict[str, bytes]:
    bodies = {}
    for name, obj in cluster.objects_of(view.source.api, view.source.kind).items():
        head = decode_head(raw := msgspec.Raw(msgspec.json.encode(obj)))
        if scope is None or scope.matches(head):
            bodies[name] = view.entry(head, raw).body
    return bodies
