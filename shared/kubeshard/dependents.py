"""Creating and deleting what a controller owns, with an Event on the owner for each outcome."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from kubeshard.attempt import Attempt
from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.expectations import (
    CREATING,
    DELETED,
    DELETING,
    SETTLED,
    expectation_key,
    identity,
)
from kubeshard.kube.cluster import MERGE_PATCH, Cluster
from kubeshard.resource import Resource, decode_head
from kubeshard.view import View
from kubeshard.writes import STRICT, Write, create_timeout, send_all

T = TypeVar("T")

MOST_WRITES = 500
"""Of one kind in one pass. The key runs again for the rest, so that no script grows long."""

_NAMED_ONE_BY_ONE = 5


class Dependents:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._owner_is_current = False
        self._sent: dict[View, int] = {}

    @property
    def _cluster(self) -> Cluster:
        return self._attempt.cluster

    def create(self, view: View, manifests: Iterable[dict[str, Any]]) -> bool:
        attempt, kind = self._attempt, view.source.kind
        if (owner := attempt.owner()) is None:
            raise TypeError(f"{attempt.claim.key} has no object that could own a {kind}")
        if self._cluster.discovery.find(*view.source[:2]).namespaced != bool(
            owner.metadata.namespace
        ):
            raise TypeError(
                f"{owner.__kind__} can own {kind} only if both or neither are namespaced"
            )
        # A namesake's leftovers are watched under this key, so their going wakes it.
        held = {
            each.obj.metadata.name
            for each in attempt.cached(view)
            if each.owner_uid != owner.metadata.uid
        }
        blocked: list[str] = []

        def free() -> Iterator[dict[str, Any]]:
            for manifest in manifests:
                if not (name := manifest.get("metadata", {}).get("name")):
                    raise TypeError(f"a {kind} needs a fixed metadata.name, to be created once")
                if name in held:
                    blocked.append(name)
                else:
                    yield self._adopted(view, manifest, owner)

        bodies = list(islice(free(), MOST_WRITES + 1))
        if blocked:
            message = f"{kind} {blocked[0]} still belongs to an earlier {owner.__kind__}"
            attempt.event(owner, "ErrResourceExists", message, warning=True, once=True)
        timeout = create_timeout(attempt)
        with self._reporting("Create", view, len(bodies)) as created:
            writes = [
                Write(
                    "{namespace}/{name}".format(**body["metadata"]).removeprefix("/"),
                    f"{CREATING} {timeout}",
                    partial(self._send_create, view, body, created),
                )
                for body in self._within_allowance(view, bodies)
            ]
            send_all(attempt, view, writes, timeout, self._cluster)
        return not blocked and len(created) == len(bodies)

    def delete(self, view: View, objects: list[Resource]) -> None:
        attempt = self._attempt
        if view.owned:
            ours = {each.obj.metadata.uid: each for each in attempt.controlled(view)}
            if foreign := [obj for obj in objects if obj.metadata.uid not in ours]:
                name = foreign[0].metadata.full_name
                raise TypeError(f"{attempt.claim.key} does not own {view.source.kind} {name}")
            found = (ours[obj.metadata.uid] for obj in objects)
            objects = [each.obj for each in found if not each.terminating]
        else:
            objects = list(map(attempt.latest, objects))
        with self._reporting("Delete", view, len(objects)) as deleted:
            writes = [
                Write(
                    obj.metadata.full_name,
                    f"{DELETING} {identity(obj)}",
                    partial(self._send_delete, view, obj, deleted),
                )
                for obj in self._within_allowance(view, objects)
            ]
            send_all(attempt, view, writes, math.inf, attempt.cluster_of(view))

    def _within_allowance(self, view: View, wanted: list[T]) -> list[T]:
        allowed = wanted[: MOST_WRITES - self._sent.get(view, 0)]
        self._sent[view] = self._sent.get(view, 0) + len(allowed)
        if len(allowed) < len(wanted):
            self._attempt.again_after(0)
        return allowed

    def _adopted(self, view: View, manifest: dict[str, Any], owner: Resource) -> dict[str, Any]:
        given = manifest["metadata"]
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

    def _send_create(
        self, view: View, body: dict[str, Any], created: list[str], timeout: float
    ) -> str:
        metadata = body["metadata"]
        collection = self._cluster.discovery.find(*view.source[:2]).collection(
            metadata["namespace"]
        )
        try:
            answer = self._cluster.request(
                "POST", f"{collection}?{STRICT}&timeout={timeout:.3f}s", body, timeout=timeout
            )
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return self._meet_namesake(view, metadata)
        created.append(metadata["name"])
        return decode_head(answer).metadata.resource_version

    def _meet_namesake(self, view: View, wanted: dict[str, Any]) -> str:
        api, kind = view.source[:2]
        name = f"{wanted['namespace']}/{wanted['name']}"
        if (head := self._cluster.read_head(api, kind, name)) is None:
            self._attempt.again_after(0)
            return SETTLED
        live = head.metadata
        if not (live.controller and live.controller.uid == wanted["ownerReferences"][0]["uid"]):
            raise ApiError(
                f"{kind} {name} in cluster {self._cluster.name} exists and is not owned by "
                f"{self._attempt.claim.key.name}. Remove it, or choose another name.",
                409,
                "AlreadyExists",
            )
        # It is ours, but has lost or never had the labels that bring it into the cache.
        answer = self._cluster.request(
            "PATCH",
            f"{self._cluster.discovery.find(api, kind).item(name)}?{STRICT}",
            {"metadata": {"uid": live.uid, "labels": wanted["labels"]}},
            content_type=MERGE_PATCH,
        )
        return decode_head(answer).metadata.resource_version

    def _send_delete(self, view: View, obj: Resource, deleted: list[str], timeout: float) -> str:
        metadata = obj.metadata
        options = {
            "preconditions": {
                "uid": metadata.uid,
                "resourceVersion": metadata.resource_version or None,
            },
            "propagationPolicy": "Background",
        }
        cluster = self._attempt.cluster_of(view)
        path = cluster.discovery.find(*view.source[:2]).item(metadata.full_name)
        try:
            cluster.request("DELETE", path, options, timeout=timeout)
            deleted.append(metadata.name)
        except ApiError as error:
            if error.code not in (404, 409):  # gone or replaced, which the cache will show as well
                raise
        return f"{DELETED} {identity(obj)}"

    @contextmanager
    def _reporting(self, verb: str, view: View, count: int) -> Iterator[list[str]]:
        attempt, kind = self._attempt, view.source.kind
        owner = attempt.owner()
        names: list[str] = []
        if count and owner and view.owned:
            self._check_owner(owner)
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
            for message in _summary(f"{verb}d {kind}", names) if view.owned else ():
                attempt.event(owner, f"Successful{verb}{kind}", message, warning=False)

    def _check_owner(self, owner: Resource) -> None:
        """Watches lag one another: a dependent's going may show before its owner's does."""
        if self._owner_is_current:
            return
        attempt, name = self._attempt, owner.metadata.full_name
        live = self._cluster.read_head(owner.__api__, owner.__kind__, name)
        version = live.metadata.resource_version if live else None
        if version != owner.metadata.resource_version:
            key = expectation_key(self._cluster.name, attempt.controller.own_view, name)
            attempt.replies[key] = version or f"{DELETED} {identity(owner)}"
            raise ApiError(f"{owner.__kind__} {name} has changed meanwhile", 409, "Conflict")
        self._owner_is_current = True


def _summary(action: str, names: list[str]) -> list[str]:
    if len(names) <= _NAMED_ONE_BY_ONE:
        return [f"{action} {name}" for name in names]
    return [
        f"{action} {', '.join(names[:_NAMED_ONE_BY_ONE])} and {len(names) - _NAMED_ONE_BY_ONE} more"
    ]
