"""What every write to a dependent shares: its owner's marks, a check of that owner, and Events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kubeshard.attempt import Attempt
from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.expectations import DELETED, expectation_key, identity
from kubeshard.resource import Head, Resource
from kubeshard.view import View

_NAMED_ONE_BY_ONE = 5
_DONE = {"Create": "Created", "Delete": "Deleted", "Apply": "Applied"}


class Ownership:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._owner_is_current = False

    def owner_for(self, view: View) -> Resource:
        attempt, kind = self._attempt, view.source.kind
        if (owner := attempt.owner()) is None:
            raise TypeError(f"{attempt.claim.key} has no object that could own a {kind}")
        served = attempt.cluster.discovery.find(*view.source[:2])
        if served.namespaced != bool(owner.metadata.namespace):
            raise TypeError(
                f"{owner.__kind__} can own {kind} only if both or neither are namespaced"
            )
        return owner

    def adopted(self, view: View, manifest: dict[str, Any], owner: Resource) -> dict[str, Any]:
        if not (given := manifest.get("metadata", {})).get("name"):
            raise TypeError(f"a {view.source.kind} needs a fixed metadata.name, to be created once")
        reference = {
            "apiVersion": owner.__api__,
            "kind": owner.__kind__,
            "name": owner.metadata.name,
            "uid": owner.metadata.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        metadata = given | {
            "namespace": owner.metadata.namespace,
            "labels": given.get("labels", {}) | self._attempt.controller.labels,
            "ownerReferences": [reference],
        }
        return manifest | {
            "apiVersion": view.source.api,
            "kind": view.source.kind,
            "metadata": metadata,
        }

    def report_namesake(self, view: View, name: str, owner: Resource) -> None:
        """Its leftovers are watched under this key, so their going wakes it."""
        if self._attempt.controller.component:
            message = f"{view.source.kind} {name} still belongs to an earlier {owner.__kind__}"
            self._attempt.event(owner, "ErrResourceExists", message, warning=True, once=True)

    def require_ours(self, view: View, live: Head, owner: Resource) -> None:
        if not (live.metadata.controller and live.metadata.controller.uid == owner.metadata.uid):
            key = self._attempt.claim.key
            raise ApiError(
                f"{view.source.kind} {live.metadata.full_name} in cluster {key.cluster} exists and "
                f"is not owned by {key.name}. Remove it, or choose another name.",
                409,
                "AlreadyExists",
            )

    @contextmanager
    def reporting(self, verb: str, view: View, count: int) -> Iterator[list[str]]:
        """Goes around `count` writes, which add their objects' names to the list."""
        attempt, kind = self._attempt, view.source.kind
        owner = attempt.owner()
        names: list[str] = []
        if count and owner and view.owned:
            self._check(owner)
        if not (count and owner and attempt.controller.component):
            yield names
            return
        try:
            yield names
        except (ApiError, ClusterUnavailable) as error:
            taken = isinstance(error, ApiError) and error.reason == "AlreadyExists"
            reason = "ErrResourceExists" if taken else f"Failed{verb}{kind}"
            attempt.event(owner, reason, str(error), warning=True)
            raise
        finally:
            for message in _summary(f"{_DONE[verb]} {kind}", names) if view.owned else ():
                attempt.event(owner, f"Successful{verb}{kind}", message, warning=False)

    def _check(self, owner: Resource) -> None:
        """Watches lag one another: a dependent's going may show before its owner's does."""
        if self._owner_is_current:
            return
        attempt, name = self._attempt, owner.metadata.full_name
        live = attempt.cluster.read_head(owner.__api__, owner.__kind__, name)
        version = live.metadata.resource_version if live else None
        if version != owner.metadata.resource_version:
            key = expectation_key(attempt.cluster.name, attempt.controller.own_view, name)
            attempt.replies[key] = version or f"{DELETED} {identity(owner)}"
            raise ApiError(f"{owner.__kind__} {name} has changed meanwhile", 409, "Conflict")
        self._owner_is_current = True


def _summary(action: str, names: list[str]) -> list[str]:
    if len(names) <= _NAMED_ONE_BY_ONE:
        return [f"{action} {name}" for name in names]
    more = len(names) - _NAMED_ONE_BY_ONE
    return [f"{action} {', '.join(names[:_NAMED_ONE_BY_ONE])} and {more} more"]
