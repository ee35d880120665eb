"""Reads the objects that `ctx.watch` has chosen.

Reading them asks the producers to keep them cached, for as long as some key's latest pass has
read them.
"""

from typing import Generic, TypeVar

from kubeshard.api.resource import Resource
from kubeshard.api.scope import AskedScope, Scope
from kubeshard.errors import Incomplete
from kubeshard.reconcile.backend import Backend
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.store.messages import decode
from kubeshard.store.scopes.reading import scope_name
from kubeshard.store.workqueue.messages import Claim, NamedObject

R = TypeVar("R", bound=Resource)
T = TypeVar("T")


class Watched(Generic[R]):
    """Every read raises `Incomplete` until the objects have been listed."""

    def __init__(
        self, resource: type[R], scope: Scope, claim: Claim, snapshot: Snapshot, backend: Backend
    ) -> None:
        asked = AskedScope(resource, scope)
        self._claim = claim
        self._snapshot = snapshot
        self._backend = backend
        self._cluster, self._view = claim.key.cluster, asked.views[0]
        self._name = scope_name(self._cluster, asked)
        self._reader = backend.scope_reader(claim, asked)
        self._is_empty = () in (scope.namespaces, scope.names)
        """Nothing can be in the scope, so no watch is asked for."""

    def all(self) -> list[R]:
        return [] if self._is_empty else self._view.load(self._known(self._reader.bodies()))

    def names(self) -> list[str]:
        """Each object's `full_name`."""
        return [] if self._is_empty else self._known(self._reader.names())

    def count(self) -> int:
        return 0 if self._is_empty else self._known(self._reader.count())

    def get(self, full_name: str) -> R | None:
        """One object, for the key that `wakes` has named after it.

        Unlike the other reads, this does not keep the watch going or subscribe the key to it.
        """
        if self._is_empty:
            return None
        wanted = self._name, full_name
        sent = decode(list[NamedObject], self._claim.named_objects)
        body = next((each.body for each in sent if (each.view, each.full_name) == wanted), None)
        if body is None:
            body = self._known(self._reader.body(full_name))
        return self._view.load([body])[0] if body else None

    def trouble(self) -> str:
        """The watch's present error, such as a missing permission, or "" if it has none.

        This reads the state of all watches from Redis, so ask only after a read has failed.
        """
        return self._backend.watch_error(self._cluster, self._reader.watch())

    def _known(self, answer: T | None) -> T:
        if answer is None:
            self._snapshot.awaited_views.append(self._name)
            kind = "/".join(self._view.source[:2])
            raise Incomplete(
                f"the {kind} that it chose in cluster {self._cluster} are not listed yet"
            )
        return answer
