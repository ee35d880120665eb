"""Creating, applying, deleting and pruning what a controller owns."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from kubeshard.api.manifest import Given, Manifest, as_manifest, with_generated_name
from kubeshard.api.resource import Resource, decode_head, full_name_in
from kubeshard.api.view import View
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import MERGE_PATCH
from kubeshard.reconcile.applying import Applying
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, awaiting, identity
from kubeshard.reconcile.ownership import Ownership, is_controlled_by
from kubeshard.reconcile.pruning import Pruning
from kubeshard.reconcile.schedule import Schedule
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.reconcile.writer import STRICT, Write, Writer, delete_options
from kubeshard.store.expectations.messages import DELETED, DELETING, Expectation

T = TypeVar("T")
_Send = Callable[[View, Resource, list[Resource], float], Expectation]

MOST_WRITES = 500
"""The most writes of one kind in one pass, which keeps the Redis scripts that track them short.

The key runs again for the rest.
"""

MOST_CREATED_BYTES = 4 << 20
"""A limit on the JSON of one pass's creates of one kind, as all is built before any is sent."""

_OBJECT_REFUSED = (400, 403, 422)
"""What admission policies, webhooks and a namespace's roles answer."""


class _Creation(NamedTuple):
    """A manifest is kept as JSON, which can take a tenth of the memory of its dictionaries."""

    full_name: str
    json: msgspec.Raw


class Dependents:
    def __init__(
        self,
        snapshot: Snapshot,
        writer: Writer,
        ownership: Ownership,
        clusters: Clusters,
        schedule: Schedule,
    ) -> None:
        self._snapshot = snapshot
        self._writer = writer
        self._ownership = ownership
        self._clusters = clusters
        self._schedule = schedule
        self._sent: dict[View, int] = {}
        self._created_bytes: Counter[View] = Counter()
        self._deleted: set[str] = set()
        """The UIDs that this pass has deleted, though its snapshot of the cache still has them."""
        self._pruning = Pruning(snapshot)
        self._applying = Applying(snapshot, writer, ownership, self._pruning, clusters, schedule)
        self._refusals: list[ApiError] = []
        """Those of `apply_all` and of pruning, with which the pass fails at its end."""

    def create(self, view: View, manifests: Iterable[Given]) -> bool:
        with self._pruning.noting_failure():
            return self._create(view, manifests)

    def apply(self, view: View, manifest: Given) -> Resource | None:
        with self._pruning.noting_failure():
            [obj], refusals = self._applying.apply(view, [manifest])
            if refusals:
                raise refusals[0]
            return obj

    def apply_all(self, view: View, manifests: Iterable[Given]) -> list[Resource | None]:
        with self._pruning.noting_failure():
            objects, refusals = self._applying.apply(view, manifests)
        self._refusals += refusals
        return objects

    def prune(self, view: View) -> None:
        self._pruning.request(view)

    def finish(self) -> list[Resource]:
        """Called when the reconcile has returned. It prunes, and returns what that has deleted."""
        pruned: list[Resource] = []
        for view, unwanted in self._pruning.take_unwanted():
            unwanted = [obj for obj in unwanted if obj.metadata.uid not in self._deleted]
            if unwanted and self._ownership.may_prune(self._writer.own_changes()):
                earlier = len(self._refusals)
                pruned += self._delete(view, unwanted, self._send_prune)
                if len(self._refusals) > earlier:
                    self._ownership.report_failure("Delete", view, self._refusals[-1])
        refusals, self._refusals = self._refusals, []
        if refusals:
            raise _summed_up(refusals)
        return pruned

    def _create(self, view: View, manifests: Iterable[Given]) -> bool:
        owner = self._ownership.owner_for(view)
        creations: list[_Creation] = []
        blocked, is_whole, is_cut_short = "", True, False
        for manifest in manifests:
            body = self._named(view, as_manifest(manifest), owner)
            self._pruning.keep(view, full_name := full_name_in(body))
            holder = self._snapshot.dependent(view, full_name)
            if holder and holder.owner_uid != owner.metadata.uid:
                blocked, is_whole = blocked or body["metadata"]["name"], False
            elif holder and holder.obj.metadata.uid not in self._deleted:
                # It exists already. Sending such creates anyway could use up `MOST_WRITES` in every
                # pass, so that the missing objects would never be reached.
                is_whole = is_whole and not holder.terminating
            elif len(creations) > MOST_WRITES or self._created_bytes[view] >= MOST_CREATED_BYTES:
                is_whole, is_cut_short = False, True
                self._pruning.postpone()
                break
            else:
                creations.append(_Creation(full_name, msgspec.Raw(msgspec.json.encode(body))))
                self._created_bytes[view] += len(creations[-1].json)
        if blocked:
            self._ownership.report_namesake(view, blocked, owner)
        if creations and not self._ownership.may_create(owner):
            return False
        with self._ownership.reporting("Create", view, len(creations)) as created:
            writes = [
                Write(
                    each.full_name,
                    self._writer.create,
                    partial(self._send_create, view, each, owner, created),
                    view.source.kind,
                )
                for each in self._within_allowance(view, creations)
            ]
            self._writer.send_all(self._clusters.own, view, writes)
        if (is_cut_short or len(writes) < len(creations)) and self._ownership.may_create(owner):
            self._schedule.again_after(0)
        return is_whole and len(created) == len(creations)

    def _named(self, view: View, manifest: Manifest, owner: Resource) -> Manifest:
        """The completed manifest. A generated name is one that none of the key's objects has."""
        while True:
            named = with_generated_name(manifest)
            body = self._ownership.completed(view, named, owner)
            name = full_name_in(body)
            if named is manifest or not (
                self._snapshot.dependent(view, name) or self._pruning.is_kept(view, name)
            ):
                return body

    def delete(self, view: View, objects: list[Resource]) -> None:
        if view.owned:
            ours = {each.obj.metadata.uid: each for each in self._snapshot.controlled(view)}
            if foreign := [obj for obj in objects if obj.metadata.uid not in ours]:
                name = foreign[0].metadata.full_name
                raise TypeError(f"{self._snapshot.key} does not own {view.source.kind} {name}")
            found = (ours[obj.metadata.uid] for obj in objects)
            objects = [each.obj for each in found if not each.terminating]
            self._deleted.update(obj.metadata.uid for obj in objects)
        else:
            objects = list(map(self._snapshot.latest, objects))
        self._delete(view, objects, self._send_delete)

    def _delete(self, view: View, objects: list[Resource], send: _Send) -> list[Resource]:
        """Returns those that it has deleted."""
        deleted: list[Resource] = []
        with self._ownership.reporting("Delete", view, len(objects)) as names:
            writes = [
                Write(
                    obj.metadata.full_name,
                    Expectation(DELETING, identity(obj)),
                    partial(send, view, obj, deleted),
                    view.source.kind,
                )
                for obj in self._within_allowance(view, objects)
            ]
            try:
                self._writer.send_all(self._clusters.of(view), view, writes)
            finally:
                names += [obj.metadata.name for obj in deleted]
        if len(writes) < len(objects) and not self._refusals:
            self._schedule.again_after(0)
        return deleted

    def _within_allowance(self, view: View, wanted: list[T]) -> list[T]:
        """As many as `MOST_WRITES` still allows.

        The caller runs the key again for the rest, but only once these have been written. Asking
        for that earlier would take the backoff away from a pass that fails.
        """
        allowed = wanted[: MOST_WRITES - self._sent.get(view, 0)]
        self._sent[view] = self._sent.get(view, 0) + len(allowed)
        return allowed

    def _send_create(
        self, view: View, creation: _Creation, owner: Resource, created: list[str], timeout: float
    ) -> Expectation:
        body, (namespace, _, name) = creation.json, creation.full_name.rpartition("/")
        collection = self._clusters.api_resource(view).collection(namespace)
        try:
            answer = self._clusters.own.request(
                "POST", f"{collection}?{STRICT}&timeout={timeout:.3f}s", body, timeout=timeout
            )
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return self._handle_already_exists(view, msgspec.json.decode(body), owner)
        created.append(name)
        return awaiting(decode_head(answer).metadata.resource_version)

    def _handle_already_exists(self, view: View, body: Manifest, owner: Resource) -> Expectation:
        cluster, name = self._clusters.own, full_name_in(body)
        if (live := cluster.read_head(*view.source[:2], name)) is None:
            self._schedule.again_after(0)
            return NOTHING_TO_AWAIT
        self._ownership.require_ours(view, live, owner)
        # It is ours, but has lost or never had the labels that bring it into the cache.
        answer = cluster.request(
            "PATCH",
            f"{self._clusters.api_resource(view).item(name)}?{STRICT}",
            {"metadata": {"uid": live.metadata.uid, "labels": body["metadata"]["labels"]}},
            content_type=MERGE_PATCH,
        )
        return awaiting(decode_head(answer).metadata.resource_version)

    def _send_delete(
        self, view: View, obj: Resource, deleted: list[Resource], timeout: float
    ) -> Expectation:
        try:
            self._request_delete(view, obj, obj.metadata.resource_version, timeout)
            deleted.append(obj)
        except ApiError as error:
            # It is gone or replaced, which the cache will show as well.
            if error.reason not in ("NotFound", "Conflict"):
                raise
        return Expectation(DELETED, identity(obj))

    def _send_prune(
        self, view: View, obj: Resource, deleted: list[Resource], timeout: float
    ) -> Expectation:
        """The cache may be behind, so this deletes only a version that is seen to be ours."""
        deadline, owner = time.monotonic() + timeout, self._ownership.owner_for(view)
        live = self._clusters.own.read_head(*view.source[:2], obj.metadata.full_name)
        if live and live.metadata.uid == obj.metadata.uid:
            if not is_controlled_by(live, owner):
                return NOTHING_TO_AWAIT
            version = live.metadata.resource_version
            try:
                self._request_delete(view, obj, version, deadline - time.monotonic())
                deleted.append(obj)
            except ApiError as error:
                if error.code in _OBJECT_REFUSED:  # that must not hold up the other objects
                    self._refusals.append(error)
                    return NOTHING_TO_AWAIT
                if error.reason != "NotFound":
                    raise
        return Expectation(DELETED, identity(obj))

    def _request_delete(self, view: View, obj: Resource, version: str, timeout: float) -> None:
        path = self._clusters.api_resource(view).item(obj.metadata.full_name)
        options = delete_options(obj.metadata.uid, version)
        self._clusters.of(view).request("DELETE", path, options, timeout=timeout)


def _summed_up(refusals: list[ApiError]) -> ApiError:
    """A conflict only means that the cache was behind, so any other error says more."""
    error = min(refusals, key=lambda each: each.reason == "Conflict")
    if len(refusals) == 1:
        return error
    message = f"{len(refusals):,} objects could not be applied or pruned. For one of them, {error}"
    return ApiError(message, error.code, error.reason, error.retry_after, error.cluster)
