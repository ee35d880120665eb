"""Server-side apply of owned objects. Only those that differ are sent, several at a time."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from kubeshard.api.applied import (
    digest_of,
    secret_is_current,
    stamped,
    with_encoded_data,
    without_nulls,
)
from kubeshard.api.manifest import Given, Manifest, as_manifest
from kubeshard.api.resource import Resource, decode_head, full_name_in
from kubeshard.api.view import Dependent, View
from kubeshard.errors import ApiError
from kubeshard.kube.api_errors import has_cause
from kubeshard.kube.cluster import APPLY_PATCH
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import awaiting
from kubeshard.reconcile.ownership import Ownership
from kubeshard.reconcile.pruning import Pruning
from kubeshard.reconcile.schedule import Schedule
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.reconcile.update_log import Update
from kubeshard.reconcile.writer import LARGEST_BATCH, STRICT, UPDATE, Write, Writer, in_parallel
from kubeshard.store.expectations.messages import Expectation

_MOST_APPLIES = 5000
"""In one call. It bounds the Redis script that stores the expectations at the end of the pass."""

_SHARE_OF_TIME = 0.75
"""Of the time that the pass has left. The rest is for what the reconcile does afterwards."""

_NO_OBJECTS_VERSION = "1"
"""The version of an empty etcd, which no object has.

The API server compares an apply's version only with an object that exists. So an apply with this
one creates the object or meets a conflict, and can never overwrite somebody else's object.
"""

_MOST_KNOWN_SECRETS = 50_000

_known_secrets: dict[str, tuple[str, str]] = {}
"""By a Secret's UID, one of its versions and the digest of the manifest that this version matches.

Other kinds carry that digest in an annotation. A Secret's must not leave this process, since it
would let a weak value be guessed. A Secret that is not in here is compared with the live one.
"""


@dataclass(slots=True)
class _Item:
    """One manifest, and what has become of it."""

    body: Manifest
    full_name: str
    cached: Dependent[Any] | None
    result: Resource | None = None
    is_due: bool = False
    """True if it has to be sent."""


class Applying:
    def __init__(
        self,
        snapshot: Snapshot,
        writer: Writer,
        ownership: Ownership,
        pruning: Pruning,
        clusters: Clusters,
        schedule: Schedule,
    ) -> None:
        self._snapshot = snapshot
        self._writer = writer
        self._ownership = ownership
        self._pruning = pruning
        self._clusters = clusters
        self._schedule = schedule

    def apply(
        self, view: View, manifests: Iterable[Given]
    ) -> tuple[list[Resource | None], list[ApiError]]:
        """Each manifest's object, and the errors of those that the API server has refused."""
        owner, remaining = self._ownership.owner_for(view), iter(manifests)
        stop_at = time.monotonic() + _SHARE_OF_TIME * self._writer.time_left
        results: dict[str, Resource | None] = {}
        refusals: list[ApiError] = []
        applied: list[str] = []
        try:
            while batch := [self._item(view, m, owner) for m in islice(remaining, LARGEST_BATCH)]:
                _refuse_repeats(view, batch, results)
                if results and (len(applied) >= _MOST_APPLIES or time.monotonic() > stop_at):
                    self._pruning.postpone()
                    self._schedule.again_after(0)
                else:
                    refusals += self._apply_batch(view, batch, owner, applied)
                results.update((item.full_name, item.result) for item in batch)
        finally:
            self._ownership.report_success("Apply", view, applied)
        if refusals:
            self._ownership.report_failure("Apply", view, refusals[0])
        return list(results.values()), refusals

    def _item(self, view: View, given: Given, owner: Resource) -> _Item:
        body = self._ownership.completed(view, without_nulls(as_manifest(given)), owner)
        body = with_encoded_data(body) if view.is_secret else stamped(body)
        full_name = full_name_in(body)
        self._pruning.keep(view, full_name)
        item = _Item(body, full_name, cached := self._snapshot.dependent(view, full_name))
        if not cached:
            item.is_due = True
        elif cached.owner_uid != owner.metadata.uid:
            self._ownership.report_namesake(view, body["metadata"]["name"], owner)
        elif not cached.terminating:
            item.result = self._snapshot.latest(cached.obj)
            item.is_due = not self._is_known_to_be_current(view, cached, body)
        return item

    def _is_known_to_be_current(self, view: View, cached: Dependent[Any], body: Manifest) -> bool:
        if self._snapshot.was_written(cached.obj):  # then the cached form is out of date
            return False
        if view.is_secret:
            return _known_secrets.get(cached.obj.metadata.uid) == (cached.version, digest_of(body))
        return cached.applied is not None and cached.applied.is_current(body, cached.others)

    def _apply_batch(
        self, view: View, batch: list[_Item], owner: Resource, applied: list[str]
    ) -> list[ApiError]:
        """Appends to `applied` the names of the objects that it has written."""
        cluster = self._clusters.own
        if view.is_secret:
            unsure = [item for item in batch if item.is_due and self._may_be_current(item)]
            in_parallel(cluster, partial(self._compare_secret, view), unsure)
        due = [item for item in batch if item.is_due]
        if not (due and self._ownership.may_create(owner)):
            return []
        errors = self._writer.send_batch(cluster, view, [self._write(view, i, owner) for i in due])
        failures = [(item, error) for item, error in zip(due, errors, strict=True) if error]
        applied += [i.body["metadata"]["name"] for i, e in zip(due, errors, strict=True) if not e]
        refusals = []
        for item, error in failures:
            # These are about the cluster or this client, so the other objects would fail too.
            if not isinstance(error, ApiError) or error.code in (401, 429):
                self._ownership.report_failure("Apply", view, error)
                raise error
            item.result = None
            if not has_cause(error, "NamespaceTerminating"):
                self._pruning.spare_namespace(item.full_name.rpartition("/")[0])
                refusals.append(error)
        return refusals

    def _may_be_current(self, secret: _Item) -> bool:
        """False if the Secret is missing, or is known to match another manifest."""
        if not (cached := secret.cached):
            return False
        version, _ = _known_secrets.get(cached.obj.metadata.uid, ("", ""))
        return version != cached.version or self._snapshot.was_written(cached.obj)

    def _compare_secret(self, view: View, secret: _Item) -> None:
        live = self._clusters.own.read(*view.source[:2], secret.full_name)
        if live is not None and secret_is_current(secret.body, live):
            secret.is_due = False
            _remember_secret(secret.body, live)

    def _write(self, view: View, item: _Item, owner: Resource) -> Write:
        cluster, kind, name = self._clusters.own, view.source.kind, item.full_name
        if not item.cached:
            return Write(
                name, self._writer.create, partial(self._send_new, view, item, owner), kind
            )
        update = self._writer.begin_update(
            cluster, self._clusters.api_resource(view), name, item.body
        )
        # With its UID, a late apply cannot bring back what has been deleted.
        guard = {"uid": item.cached.obj.metadata.uid}
        return Write(name, UPDATE, partial(self._send, view, item, guard, update), kind, item.body)

    def _send_new(self, view: View, item: _Item, owner: Resource, timeout: float) -> Expectation:
        deadline = time.monotonic() + timeout
        try:
            return self._send(view, item, {"resourceVersion": _NO_OBJECTS_VERSION}, None, timeout)
        except ApiError as error:
            cluster = self._clusters.own
            live = error.reason == "Conflict" and cluster.read_head(
                *view.source[:2], item.full_name
            )
            if not live:
                raise
        # If it is ours, it has lost its labels, or this very pass has made it.
        self._ownership.require_ours(view, live, owner)
        return self._send(view, item, {"uid": live.metadata.uid}, None, deadline - time.monotonic())

    def _send(
        self, view: View, item: _Item, guard: Manifest, update: Update | None, timeout: float
    ) -> Expectation:
        answer = self._clusters.own.request(
            "PATCH",
            f"{self._clusters.api_resource(view).item(item.full_name)}"
            f"?{STRICT}&force=true&timeout={timeout:.3f}s",
            item.body | {"metadata": item.body["metadata"] | guard},
            content_type=APPLY_PATCH,
            timeout=timeout,
        )
        if update:
            update.reply = answer
        if view.is_secret:
            _remember_secret(item.body, answer)
        item.result = applied = view.from_json(answer)
        self._snapshot.note_written(applied)
        return awaiting(applied.metadata.resource_version)


def _refuse_repeats(view: View, batch: list[_Item], earlier: dict[str, Resource | None]) -> None:
    """Two manifests for one object would undo each other in every pass."""
    names: set[str] = set()
    for item in batch:
        if item.full_name in names or item.full_name in earlier:
            raise TypeError(f"`apply` was given {view.source.kind} {item.full_name} twice")
        names.add(item.full_name)


def _remember_secret(manifest: Manifest, live: bytes) -> None:
    if len(_known_secrets) >= _MOST_KNOWN_SECRETS:
        _known_secrets.clear()
    metadata = decode_head(live).metadata
    _known_secrets[metadata.uid] = metadata.resource_version, digest_of(manifest)
