"""What a pass needs of Redis. `kubeshard.testing` has a second implementation, in memory."""

import time
from collections.abc import Mapping
from typing import Protocol

from kubeshard.api.scope import AskedScope
from kubeshard.api.view import View
from kubeshard.key import scoped
from kubeshard.store.cache import reading
from kubeshard.store.clock import redis_time
from kubeshard.store.connection import Store
from kubeshard.store.fleet.installation import is_first
from kubeshard.store.fleet.limit import Limit
from kubeshard.store.inspection.overview import overview
from kubeshard.store.owners.cache import OwnerCache
from kubeshard.store.scopes.reading import ScopeReader
from kubeshard.store.workqueue import during_pass, key_state, requeue
from kubeshard.store.workqueue.during_pass import Intent
from kubeshard.store.workqueue.messages import Claim

_MOST_SHARED_STATES = 256


class RateLimit(Protocol):
    def take(self, spare: float = 0) -> float: ...

    def pause(self, seconds: float) -> None: ...


class ScopeReads(Protocol):
    """The objects that one call of `ctx.watch` chooses. None stands for not listed yet."""

    def bodies(self) -> list[bytes] | None: ...

    def names(self) -> list[str] | None: ...

    def count(self) -> int | None: ...

    def body(self, full_name: str) -> bytes | None:
        """Empty if there is no such object."""

    def watch(self) -> str: ...


class Backend(Protocol):
    """The reads of a view take the name of a key, and return None while it is being listed."""

    owner_cache: OwnerCache | None

    def read_bodies(self, cluster: str, view: View, name: str) -> list[bytes] | None: ...

    def count_objects(self, cluster: str, view: View, name: str) -> int | None: ...

    def scope_reader(self, claim: Claim, asked: AskedScope) -> ScopeReads: ...

    def before_acting(self, claim: Claim, intent: Intent) -> None:
        """Raises `Fenced` if the claim has lost its lease."""

    def read_state(self, subqueue: str, shape: type, name: str, since: float) -> bytes | None:
        """The answer may be one that was read earlier, but not before the monotonic `since`."""

    def read_states(self, subqueue: str, shape: type) -> dict[str, bytes]: ...

    def has_controller(self, cluster: str, name: str) -> bool: ...

    def watch_error(self, cluster: str, watch: str) -> str: ...

    def limit(self, name: str, per: Mapping[float, int]) -> RateLimit: ...

    def now(self) -> float: ...

    def is_first_installation(self, cluster: str, controller: str) -> bool: ...


class RedisBackend:
    def __init__(self, store: Store, owner_cache: OwnerCache | None) -> None:
        self._store = store
        self.owner_cache = owner_cache
        self._states: dict[tuple[str, type, str], tuple[float, bytes | None]] = {}

    def read_bodies(self, cluster: str, view: View, name: str) -> list[bytes] | None:
        return reading.read_bodies(self._store, scoped(cluster, view.name), name)

    def count_objects(self, cluster: str, view: View, name: str) -> int | None:
        return reading.count_objects(self._store, scoped(cluster, view.name), name)

    def scope_reader(self, claim: Claim, asked: AskedScope) -> ScopeReader:
        return ScopeReader(self._store, claim, asked)

    def before_acting(self, claim: Claim, intent: Intent) -> None:
        during_pass.before_acting(self._store, claim, intent)

    def read_state(self, subqueue: str, shape: type, name: str, since: float) -> bytes | None:
        # Thousands of keys may all recall one other key's state. Those that were claimed together
        # can share one read.
        read_at, value = self._states.get((subqueue, shape, name), (0, None))
        if read_at < since:
            read_at = time.monotonic()
            value = key_state.read_state(self._store, subqueue, shape, name)
            if len(self._states) > _MOST_SHARED_STATES:
                self._states = {}
            self._states[subqueue, shape, name] = read_at, value
        return value

    def read_states(self, subqueue: str, shape: type) -> dict[str, bytes]:
        return key_state.read_states(self._store, subqueue, shape)

    def has_controller(self, cluster: str, name: str) -> bool:
        return requeue.is_known(self._store, scoped(cluster, name))

    def watch_error(self, cluster: str, watch: str) -> str:
        watches = overview(self._store).watches
        return "".join(w.error for w in watches if (w.cluster, w.watch) == (cluster, watch))

    def limit(self, name: str, per: Mapping[float, int]) -> RateLimit:
        return Limit(self._store, name, per)

    def now(self) -> float:
        return redis_time(self._store)

    def is_first_installation(self, cluster: str, controller: str) -> bool:
        return is_first(self._store, cluster, controller)
