"""Reads the objects that `ctx.watch` has chosen.

Reading them asks the producers to keep them cached, for as long as some key's latest pass has
read them.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from kubeshard.api.builtin_kinds import plural_of
from kubeshard.api.confinement import Confinement, Place
from kubeshard.api.resource import Resource
from kubeshard.api.scope import AskedScope, Scope
from kubeshard.api.view import View, is_namespaced
from kubeshard.errors import Incomplete
from kubeshard.reconcile.backend import Backend, ScopeReads
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.store.messages import decode
from kubeshard.store.scopes.reading import scope_name
from kubeshard.store.workqueue.messages import Claim, NamedObject

R = TypeVar("R", bound=Resource)
T = TypeVar("T")


class _Part(NamedTuple):
    """A scope as Redis knows it. With `--namespaces`, a choice has one for each namespace."""

    name: str
    view: View
    reader: ScopeReads


class Watched(Generic[R]):
    """Every read raises `Incomplete` until the objects have been listed."""

    def __init__(
        self,
        resource: type[R],
        scope: Scope,
        claim: Claim,
        snapshot: Snapshot,
        backend: Backend,
        confinement: Confinement | None,
    ) -> None:
        self._resource, self._scope = resource, scope
        self._claim, self._cluster = claim, claim.key.cluster
        self._snapshot = snapshot
        self._backend = backend
        is_split = confinement and is_namespaced(resource, scope.api, scope.kind)
        self._confinement = confinement if is_split else None
        self._parts: dict[str, _Part] = {}
        """By namespace, or under "" if there is one for all."""
        for namespace, each in self._split().items():
            if () not in (each.namespaces, each.names):  # or nothing can be in it
                asked = AskedScope(resource, each, by_role=bool(namespace))
                name, reader = scope_name(self._cluster, asked), backend.scope_reader(claim, asked)
                self._parts[namespace] = _Part(name, asked.views[0], reader)

    def all(self) -> list[R]:
        found = self._read(lambda reader: reader.bodies())
        return [obj for part, bodies in found for obj in part.view.load(bodies)]

    def names(self) -> list[str]:
        """Each object's `full_name`."""
        return [name for _, names in self._read(lambda reader: reader.names()) for name in names]

    def count(self) -> int:
        return sum(count for _, count in self._read(lambda reader: reader.count()))

    def get(self, full_name: str) -> R | None:
        """One object, for the key that `wakes` has named after it.

        Unlike the other reads, this does not keep the watch going or subscribe the key to it.
        """
        namespace = full_name.rpartition("/")[0] if self._confinement else ""
        if (part := self._parts.get(namespace)) is None:
            self._require_reach(namespace)
            return None
        wanted = part.name, full_name
        sent = decode(list[NamedObject], self._claim.named_objects)
        body = next((each.body for each in sent if (each.view, each.full_name) == wanted), None)
        if body is None and (body := part.reader.body(full_name)) is None:
            raise self._incomplete([part])
        return part.view.load([body])[0] if body else None

    def trouble(self) -> str:
        """The watch's present error, such as a missing permission, or "" if it has none.

        This reads the state of all watches from Redis, so ask only after a read has failed.
        """
        watches = (part.reader.watch() for part in self._parts.values())
        errors = (self._backend.watch_error(self._cluster, watch) for watch in watches)
        return next(filter(None, errors), "")

    def _split(self) -> dict[str, Scope]:
        scope = self._scope
        if not self._confinement:
            return {"": scope}
        namespaces = scope.namespaces
        if namespaces is None:
            named = {name.rpartition("/")[0] for name in scope.names or [""]}
            anywhere = self._confinement.namespaces if "" in named else ()
            namespaces = (*sorted(named - {""}), *anywhere)
        parts = {}
        for namespace in namespaces:
            self._require_reach(namespace)
            names = scope.names and tuple(
                name for name in scope.names if name.rpartition("/")[0] in ("", namespace)
            )
            parts[namespace] = replace(scope, namespaces=(namespace,), names=names)
        return parts

    def _require_reach(self, namespace: str) -> None:
        if self._confinement:
            api, kind, view = self._scope.api, self._scope.kind, self._resource
            is_own_kind = getattr(view, "__kind__", None) == kind
            plural = view.__plural__ if is_own_kind else plural_of(api, kind)
            self._confinement.check(self._cluster, Place(namespace, api.rpartition("/")[0], plural))

    def _read(self, read: Callable[[ScopeReads], T | None]) -> list[tuple[_Part, T]]:
        """Asks for every part before it raises, so that they are all listed at the same time."""
        answers = [(part, read(part.reader)) for part in self._parts.values()]
        if unknown := [part for part, answer in answers if answer is None]:
            raise self._incomplete(unknown)
        return [(part, answer) for part, answer in answers if answer is not None]

    def _incomplete(self, parts: list[_Part]) -> Incomplete:
        self._snapshot.awaited_views += [part.name for part in parts]
        kind = f"{self._scope.api}/{self._scope.kind}"
        return Incomplete(f"the {kind} that it chose in cluster {self._cluster} are not listed yet")
