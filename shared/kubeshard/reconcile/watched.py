"""Reads the objects that `ctx.watch` has chosen.

Reading them asks the producers for a watch, which lasts while some key's latest pass has read it.
"""

from typing import Generic, TypeVar

import msgspec

from kubeshard.api.resource import Resource
from kubeshard.api.scope import ALL, Scope, asked_view
from kubeshard.key import scoped
from kubeshard.reconcile.backend import Backend
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.store.cache.messages import WatchRequest
from kubeshard.store.messages import decode
from kubeshard.store.workqueue.messages import Claim, NamedObject

R = TypeVar("R", bound=Resource)


class Watched(Generic[R]):
    """Every read raises `Incomplete` until the objects have been listed."""

    def __init__(
        self, resource: type[R], scope: Scope, claim: Claim, snapshot: Snapshot, backend: Backend
    ) -> None:
        self._scope = scope
        self._claim = claim
        self._snapshot = snapshot
        self._backend = backend
        self._cluster, self._view = claim.key.cluster, asked_view(resource, scope)
        self._is_empty = () in (scope.namespaces, scope.names)
        """Nothing can be in the scope, so no watch is asked for."""

    def all(self) -> list[R]:
        if self._is_empty:
            return []
        bodies = self._backend.read_bodies(self._cluster, self._view, ALL, self._request())
        return self._view.load(self._snapshot.require_complete(self._view, bodies))

    def names(self) -> list[str]:
        """Each object's `full_name`."""
        if self._is_empty:
            return []
        names = self._backend.read_names(self._cluster, self._view, ALL, self._request())
        return self._snapshot.require_complete(self._view, names)

    def count(self) -> int:
        if self._is_empty:
            return 0
        count = self._backend.count_objects(self._cluster, self._view, ALL, self._request())
        return self._snapshot.require_complete(self._view, count)

    def get(self, full_name: str) -> R | None:
        """One object, for the key that `wakes` has named after it.

        Unlike the other reads, this does not keep the watch going or subscribe the key to it.
        """
        if self._is_empty:
            return None
        wanted = scoped(self._cluster, self._view.name), full_name
        sent = decode(list[NamedObject], self._claim.named_objects)
        body = next((each.body for each in sent if (each.view, each.full_name) == wanted), None)
        if body is None:
            found = self._backend.read_body(self._cluster, self._view, ALL, full_name)
            body = self._snapshot.require_complete(self._view, found)
        return self._view.load([body])[0] if body else None

    def trouble(self) -> str:
        """The watch's present error, such as a missing permission, or "" if it has none.

        This reads the state of all watches from Redis, so ask only after a read has failed.
        """
        return self._backend.watch_error(self._cluster, str(self._view.source))

    def _request(self) -> WatchRequest:
        watch = scoped(self._cluster, str(self._view.source))
        scope = msgspec.msgpack.encode(self._scope)
        return WatchRequest(self._claim.key.stored, self._claim.token, watch, scope)
