"""What comes with every write to an owned object: its owner reference and labels, a live check of
the owner, and an Event on the owner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kubeshard.api.applied import without_nulls
from kubeshard.api.controller import Controller
from kubeshard.api.json_paths import Path, differs_elsewhere
from kubeshard.api.manifest import Manifest
from kubeshard.api.resource import Head, Resource, decode_head
from kubeshard.api.view import View
from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.events import Events
from kubeshard.reconcile.expectations import Expectations, awaiting, identity
from kubeshard.reconcile.outside import OutsideCalls
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.store.expectations.messages import DELETED, Expectation

_NAMED_ONE_BY_ONE = 5
_DONE = {"Create": "Created", "Delete": "Deleted", "Apply": "Applied"}


class Ownership:
    def __init__(
        self,
        controller: Controller[Any],
        snapshot: Snapshot,
        expectations: Expectations,
        clusters: Clusters,
        outside: OutsideCalls,
        events: Events,
    ) -> None:
        self._controller = controller
        self._snapshot = snapshot
        self._expectations = expectations
        self._clusters = clusters
        self._outside = outside
        self._events = events
        self._owner: Head | None = None

    def owner_for(self, view: View) -> Resource:
        kind = view.source.kind
        if (owner := self._snapshot.owner()) is None:
            raise TypeError(f"{self._snapshot.key} has no object that could own a {kind}")
        is_namespaced = bool(owner.metadata.namespace)
        if not self._is_namespaced(view):
            if is_namespaced:
                raise TypeError(f"a {owner.__kind__} is namespaced, so it cannot own a {kind}")
        elif is_namespaced != owner.__namespaced__:  # producers would wake the wrong key
            raise TypeError(f"declare {type(owner).__name__} with `namespaced={is_namespaced}`")
        return owner

    def completed(self, view: View, manifest: Manifest, owner: Resource) -> Manifest:
        """The manifest with its kind, namespace, labels and owner. What it gives itself stays."""
        given, source = manifest.get("metadata") or {}, view.source
        if not given.get("name"):
            raise TypeError(
                f"a {source.kind} needs a metadata.name. Only `ctx.create` takes a generateName."
            )
        head = {"apiVersion": source.api, "kind": source.kind}
        for name, value in head.items():
            if (manifest.get(name) or value) != value:
                raise TypeError(
                    f"the manifest's {name} is {manifest[name]}, and that of the view "
                    f"{view.resource.__name__} is {value}: make them agree"
                )
        metadata = given | {
            "namespace": self._namespace(view, given.get("namespace"), owner),
            "labels": (given.get("labels") or {}) | self._controller.labels,
            "ownerReferences": _references(given.get("ownerReferences") or [], owner),
        }
        return manifest | head | {"metadata": metadata}

    def may_create(self, owner: Resource) -> bool:
        """False while the owner is being deleted, as new dependents would be garbage collected.

        The exception is a controller that is still finalizing the owner, which may need a Job, say.
        """
        return not self._live_owner(owner).metadata.terminating or self._is_finalizing()

    def may_prune(self, own_changes: list[Path]) -> bool:
        """Raises a `Conflict` unless the live owner is the one from which the pass has decided.

        Its status may differ, and so may `own_changes`, the paths that the pass has written itself.
        The result is False while it is being deleted, as its dependents may be meant to stay.
        """
        view = self._controller.own_view
        [owner] = self._snapshot.objects(view)
        name = owner.metadata.full_name
        raw = self._clusters.own.read(owner.__api__, owner.__kind__, name)
        live = None if raw is None else decode_head(raw)
        ignored = [("status",), ("metadata", "finalizers"), *own_changes]
        if not (raw and live) or differs_elsewhere(owner, view.from_json(raw), ignored):
            self._await_owner(owner, live)
            raise self._clusters.conflict(owner.__kind__, name, "has changed meanwhile")
        self._owner = live
        return self.may_create(owner)

    def _is_finalizing(self) -> bool:
        controller = self._controller
        if not controller.finalizer:
            return False
        metadata = self._snapshot.objects(controller.own_view)[0].metadata
        return bool(metadata.deletion_timestamp) and controller.finalizer in metadata.finalizers

    def _is_namespaced(self, view: View) -> bool:
        return self._clusters.own.discovery.find(*view.source[:2]).namespaced

    def _namespace(self, view: View, given: str | None, owner: Resource) -> str:
        kind, own = view.source.kind, owner.metadata.namespace
        if own and given and given != own:
            raise TypeError(
                f"Kubernetes lets {owner.__kind__} {owner.metadata.full_name} own nothing in the "
                f"namespace {given}: leave that out, or write the {kind} with `ctx.client()`"
            )
        if not own and self._is_namespaced(view) != bool(given):
            raise TypeError(f"a {kind} {'has no' if given else 'needs a'} metadata.namespace")
        return given or own

    def report_namesake(self, view: View, name: str, owner: Resource) -> None:
        """Warns that the name is taken by a dependent of an earlier owner of the same name.

        Its deletion will enqueue the key again.
        """
        if self._events.are_enabled:
            message = f"{view.source.kind} {name} still belongs to an earlier {owner.__kind__}"
            self._events.record(owner, "ErrResourceExists", message, warning=True, once=True)

    def require_ours(self, view: View, live: Head, owner: Resource) -> None:
        if not is_controlled_by(live, owner):
            key = self._snapshot.key
            raise ApiError(
                f"{view.source.kind} {live.metadata.full_name} in cluster {key.cluster} exists and "
                f"is not owned by {key.name}. Remove it, or choose another name.",
                409,
                "AlreadyExists",
            )

    @contextmanager
    def reporting(self, verb: str, view: View, count: int) -> Iterator[list[str]]:
        """Wraps `count` writes: checks the live owner before them, and records Events on it after.

        The caller appends the name of each written object to the list that this yields.
        """
        owner = self._snapshot.owner()
        names: list[str] = []
        if count and owner and view.owned:
            self._live_owner(owner)
        try:
            yield names
        except Exception as error:
            self.report_failure(verb, view, error)
            raise
        finally:
            self.report_success(verb, view, names)

    def report_success(self, verb: str, view: View, names: list[str]) -> None:
        kind = view.source.kind
        if names and view.owned and self._events.are_enabled and (owner := self._snapshot.owner()):
            for message in _summary(f"{_DONE[verb]} {kind}", names):
                self._events.record(owner, f"Successful{verb}{kind}", message, warning=False)

    def report_failure(self, verb: str, view: View, error: Exception) -> None:
        is_the_clusters = isinstance(error, ApiError | ClusterUnavailable)
        if is_the_clusters and self._events.are_enabled and (owner := self._snapshot.owner()):
            taken = isinstance(error, ApiError) and error.reason == "AlreadyExists"
            reason = "ErrResourceExists" if taken else f"Failed{verb}{view.source.kind}"
            self._events.record(owner, reason, str(error), warning=True)

    def _await_owner(self, owner: Resource, live: Head | None) -> None:
        """Makes the next pass wait until the cache shows what a live read has found."""
        view = self._controller.own_view
        if live and view.selector.matches(live.metadata.labels):
            news = awaiting(live.metadata.resource_version)
        else:
            news = Expectation(DELETED, identity(owner))
        self._expectations.note(view, owner.metadata.full_name, news)

    def _live_owner(self, owner: Resource) -> Head:
        """Reads the owner from the API server, once in each pass that writes a dependent.

        Watches are not in step, so the cache may show a dependent's deletion before its owner's,
        and the pass would create the dependent again. Raises a `Conflict` if the owner is gone, or
        has changed and the pass has made no outside call whose result it may need to save.
        """
        if self._owner is not None:
            return self._owner
        name = owner.metadata.full_name
        raw = self._clusters.own.read(owner.__api__, owner.__kind__, name)
        live = None if raw is None else decode_head(raw)
        version = live.metadata.resource_version if live else None
        if version != owner.metadata.resource_version:
            self._await_owner(owner, live)
            is_same = live and live.metadata.uid == owner.metadata.uid
            if not (is_same and self._outside.happened):
                conflict = self._clusters.conflict(
                    owner.__kind__, name, "has changed meanwhile" if is_same else "is gone"
                )
                self._outside.report_loss(f"a dependent of {owner.__kind__}", str(conflict))
                raise conflict
        assert live
        self._owner = live
        return live


def is_controlled_by(live: Head, owner: Resource) -> bool:
    reference = live.metadata.controller
    return reference is not None and reference.uid == owner.metadata.uid


def owner_reference(owner: Resource) -> Manifest:
    return {
        "apiVersion": owner.__api__,
        "kind": owner.__kind__,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def _references(given: list[Manifest], owner: Resource) -> list[Manifest]:
    """The owner as the controller, after which come any other owners that the manifest names."""
    ours, others = owner_reference(owner), []
    for each in map(without_nulls, given):
        if each.get("uid") == owner.metadata.uid:
            ours |= each
        else:
            others.append(each)
    if not ours["controller"] or any(each.get("controller") for each in others):
        raise TypeError(
            f"an object has one controller, and that must be {owner.__kind__} "
            f"{owner.metadata.full_name}: remove `controller` from the manifest's ownerReferences"
        )
    return [ours, *others]


def _summary(action: str, names: list[str]) -> list[str]:
    if len(names) <= _NAMED_ONE_BY_ONE:
        return [f"{action} {name}" for name in names]
    more = len(names) - _NAMED_ONE_BY_ONE
    return [f"{action} {', '.join(names[:_NAMED_ONE_BY_ONE])} and {more} more"]
