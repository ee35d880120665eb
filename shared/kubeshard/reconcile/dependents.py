"""Creating, applying and deleting what a controller owns."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from kubeshard.api.applied import (
    Manifest,
    secret_is_current,
    stamped,
    with_encoded_data,
    without_nulls,
)
from kubeshard.api.resource import Resource, decode_head, full_name_in
from kubeshard.api.view import Dependent, View
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import APPLY_PATCH, MERGE_PATCH
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, awaiting, identity
from kubeshard.reconcile.ownership import Ownership
from kubeshard.reconcile.schedule import Schedule
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.reconcile.writer import STRICT, UPDATE, Write, Writer
from kubeshard.store.expectations.messages import DELETED, DELETING, Expectation

T = TypeVar("T")

MOST_WRITES = 500
"""The most writes of one kind in one pass, which keeps the Redis scripts that track them short.

The key runs again for the rest.
"""

MOST_CREATED_BYTES = 4 << 20
"""A limit on the JSON of one pass's creates of one kind, as all is built before any is sent."""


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
        self._by_name: dict[View, dict[str, Dependent[Any]]] = {}

    def create(self, view: View, manifests: Iterable[Manifest]) -> bool:
        owner = self._ownership.owner_for(view)
        cached = self._cached_by_name(view)
        creations: list[_Creation] = []
        blocked, is_whole, is_cut_short = "", True, False
        for manifest in manifests:
            body = self._ownership.adopted(view, manifest, owner)
            holder = cached.get(full_name := full_name_in(body))
            if holder and holder.owner_uid != owner.metadata.uid:
                blocked, is_whole = blocked or body["metadata"]["name"], False
            elif holder and holder.obj.metadata.uid not in self._deleted:
                # It exists already. Sending such creates anyway could use up `MOST_WRITES` in every
                # pass, so that the missing objects would never be reached.
                is_whole = is_whole and not holder.terminating
            elif len(creations) > MOST_WRITES or self._created_bytes[view] >= MOST_CREATED_BYTES:
                is_whole, is_cut_short = False, True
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
        if is_cut_short and self._ownership.may_create(owner):
            self._schedule.again_after(0)
        return is_whole and len(created) == len(creations)

    def apply(self, view: View, manifest: Manifest) -> Resource | None:
        owner = self._ownership.owner_for(view)
        body = self._ownership.adopted(view, without_nulls(manifest), owner)
        body = with_encoded_data(body) if view.is_secret else stamped(body)
        name, full_name = body["metadata"]["name"], full_name_in(body)
        cached = self._cached_by_name(view).get(full_name)
        if cached and cached.owner_uid != owner.metadata.uid:
            self._ownership.report_namesake(view, name, owner)
            return None
        if cached and cached.terminating:
            return None
        present: Resource | None = self._snapshot.latest(cached.obj) if cached else None
        if cached and self._is_current(view, cached, body):
            return present
        if not self._ownership.may_create(owner):
            return present
        api_resource = self._clusters.api_resource(view)
        results: list[Resource] = []

        def send(timeout: float) -> Expectation:
            path = f"{api_resource.item(full_name)}?{STRICT}&force=true&timeout={timeout:.3f}s"
            answer = self._clusters.own.request(
                "PATCH", path, body, content_type=APPLY_PATCH, timeout=timeout
            )
            if update:
                update.reply = answer
            results.append(applied := view.from_json(answer))
            self._snapshot.note_written(applied)
            return awaiting(applied.metadata.resource_version)

        with self._ownership.reporting("Apply", view, 1) as names:
            if cached:  # with its UID, a late apply cannot bring back what has been deleted
                body["metadata"]["uid"] = cached.obj.metadata.uid
            elif live := self._clusters.own.read_head(*view.source[:2], full_name):
                self._ownership.require_ours(view, live, owner)
            update = cached and self._writer.begin_update(
                self._clusters.own, api_resource, full_name, body
            )
            pending, patch = (UPDATE, body) if cached else (self._writer.create, None)
            write = Write(full_name, pending, send, view.source.kind, patch)
            self._writer.send_all(self._clusters.own, view, [write])
            names.append(name)
        return results[0]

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
        with self._ownership.reporting("Delete", view, len(objects)) as deleted:
            writes = [
                Write(
                    obj.metadata.full_name,
                    Expectation(DELETING, identity(obj)),
                    partial(self._send_delete, view, obj, deleted),
                    view.source.kind,
                )
                for obj in self._within_allowance(view, objects)
            ]
            self._writer.send_all(self._clusters.of(view), view, writes)

    def _cached_by_name(self, view: View) -> dict[str, Dependent[Any]]:
        if view not in self._by_name:
            cached = self._snapshot.cached(view)
            self._by_name[view] = {each.obj.metadata.full_name: each for each in cached}
        return self._by_name[view]

    def _is_current(self, view: View, cached: Dependent[Any], body: Manifest) -> bool:
        """Whether applying the manifest would change nothing."""
        metadata = cached.obj.metadata
        if view.is_secret:
            live = self._clusters.own.read(*view.source[:2], metadata.full_name)
            return live is not None and secret_is_current(body, live)
        if self._snapshot.was_written(cached.obj):  # then the cached form is out of date
            return False
        return cached.applied is not None and cached.applied.is_current(body, cached.others)

    def _within_allowance(self, view: View, wanted: list[T]) -> list[T]:
        """As many as `MOST_WRITES` still allows. If some are left out, the key runs again."""
        allowed = wanted[: MOST_WRITES - self._sent.get(view, 0)]
        self._sent[view] = self._sent.get(view, 0) + len(allowed)
        if len(allowed) < len(wanted):
            self._schedule.again_after(0)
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
        self, view: View, obj: Resource, deleted: list[str], timeout: float
    ) -> Expectation:
        metadata = obj.metadata
        options = {
            "preconditions": {
                "uid": metadata.uid,
                "resourceVersion": metadata.resource_version or None,
            },
            "propagationPolicy": "Background",
        }
        path = self._clusters.api_resource(view).item(metadata.full_name)
        try:
            self._clusters.of(view).request("DELETE", path, options, timeout=timeout)
            deleted.append(metadata.name)
        except ApiError as error:
            # It is gone or replaced, which the cache will show as well.
            if error.reason not in ("NotFound", "Conflict"):
                raise
        return Expectation(DELETED, identity(obj))
