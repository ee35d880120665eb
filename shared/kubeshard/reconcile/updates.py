"""Sends the patches of `patch` and `patch_status`, with preconditions and retries on conflict."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from kubeshard.api.conditions import Conditions, with_conditions
from kubeshard.api.json_paths import Patch, differs_elsewhere, leaf_paths
from kubeshard.api.resource import Resource, decode_head
from kubeshard.api.status_gaps import NO_GAPS, StatusGaps, status_gaps
from kubeshard.api.text_values import encode_json
from kubeshard.api.view import View
from kubeshard.errors import ApiError, KubeshardError
from kubeshard.kube.cluster import MERGE_PATCH
from kubeshard.kube.discovery import APIResource
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, Expectations, awaiting
from kubeshard.reconcile.merge_patch import Change
from kubeshard.reconcile.outside import OutsideCalls
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.reconcile.writer import STRICT, UPDATE, Write, Writer
from kubeshard.store.expectations.messages import Expectation

_MOST_TRIES = 5
_MOST_REMEMBERED, _REMEMBER_FOR = 10_000, 600

_without_effect: dict[int, float] = {}
"""Patches that left their object's view as it was, each with the time to try it again.

The API server drops some values and respells others, such as `1000m` as `1`. They never stop
looking like a difference, and would be sent in every pass.
"""


class _Reply(NamedTuple):
    raw: bytes
    obj: Resource
    believed: Resource
    """The object that the caller read, with this pass's writes and with nobody else's."""


class Updates:
    def __init__(
        self,
        snapshot: Snapshot,
        writer: Writer,
        expectations: Expectations,
        clusters: Clusters,
        outside: OutsideCalls,
        *,
        has_daemon: bool,
    ) -> None:
        self._snapshot = snapshot
        self._writer = writer
        self._expectations = expectations
        self._clusters = clusters
        self._outside = outside
        self._unrelated = [("metadata",), ("status",)] if has_daemon else [("metadata",)]
        """Changes here do not make a pass start over. A daemon may write the status at any time."""
        self._replies: dict[str, _Reply] = {}

    def send(
        self, view: View, obj: Resource, fields: Mapping[str, object], *, status: bool = False
    ) -> bool:
        """False if nothing differed, or if the object is gone."""
        base = self._base(obj)
        gaps = self._gaps(view, base) if status else None
        if isinstance(given := fields.get("conditions"), Conditions) and base is not obj:
            fields = {**fields, "conditions": with_conditions(base, *given.named)}
        if not (change := Change(base, fields, status=status, absent=(gaps or NO_GAPS).absent)):
            return False
        if not (base.metadata.uid and (base.metadata.resource_version or not view.written)):
            raise TypeError("only an object that this context has read can be patched")
        may_be_known = _without_effect and not change.names_undeclared
        if may_be_known and _without_effect.get(_identity(base, change), 0) > time.monotonic():
            return False
        try:
            return self._send_with_retries(
                view, base, change, _needs_read(view, change, gaps), status
            )
        except KubeshardError as error:
            self._report_loss(base, change, str(error))
            raise

    def _base(self, obj: Resource) -> Resource:
        """The version of the object that the caller's values are compared with.

        The reply to an earlier write in this pass can include other people's edits. If the caller
        still holds the older object, comparing with that reply would undo those edits.
        """
        latest: Resource = self._snapshot.latest(obj)
        reply = self._replies.get(obj.metadata.uid)
        return reply.believed if reply and reply.obj is latest and obj is not latest else latest

    def _gaps(self, view: View, base: Resource) -> StatusGaps | None:
        """None if they are not known, as for an object from `ctx.fetch`."""
        if reply := self._replies.get(base.metadata.uid):
            return status_gaps(base, reply.raw) if base is reply.obj else None
        return self._snapshot.status_gaps(view, base)

    def _send_with_retries(
        self, view: View, base: Resource, change: Change, read_first: bool, status: bool
    ) -> bool:
        cluster, metadata = self._clusters.of(view), base.metadata
        patch, generation, tries = change.patch, getattr(metadata, "generation", 0), 0
        # `/status` ignores a UID precondition. Only the resourceVersion keeps the write from
        # reaching a newer object of the same name.
        version = metadata.resource_version if view.written else ""
        while True:
            api_resource = cluster.discovery.find(*view.source[:2])
            if "status" in patch and api_resource.has_status and not status:
                raise TypeError(
                    f"only `patch_status` can write the status of a {api_resource.kind}"
                )
            if read_first or tries:
                if (live := self._read_again(view, base, change)) is None:
                    self._report_loss(base, change, "The object has been deleted.")
                    return False
                if not (patch := change.against(live)):
                    return False
                version = live["metadata"]["resourceVersion"]
                generation = live["metadata"].get("generation", 0)
            if status and not api_resource.has_status:
                _anticipate_generation(patch["status"], generation)
            try:
                reply = self._patch(view, api_resource, base, patch, version)
            except ApiError as error:
                tries += 1
                if error.reason not in ("Conflict", "NotFound") or tries == _MOST_TRIES:
                    raise
                if error.reason == "NotFound":  # the CRD may have lost its `/status`
                    cluster.discovery.forget(api_resource.api)
                continue
            after = self._snapshot.latest(base)
            is_only_ours = version == metadata.resource_version != "" or not differs_elsewhere(
                base, after, leaf_paths(patch)
            )
            self._replies[metadata.uid] = _Reply(
                reply, after, after if is_only_ours else change.expected
            )
            if after.metadata.resource_version == version:
                return self._had_no_effect(view, api_resource, base, change)
            if not version and not (change.names_undeclared or differs_elsewhere(base, after, ())):
                return self._had_no_effect(view, api_resource, base, change)
            return True

    def _read_again(self, view: View, base: Resource, change: Change) -> Patch | None:
        """The stored object. Raises a `Conflict` if the pass has to start over on that."""
        name = base.metadata.full_name
        raw = self._clusters.of(view).read(*view.source[:2], name)
        if raw is None:
            self._expectations.note(view, name, NOTHING_TO_AWAIT)
            return None
        # Whatever happens next, another pass should wait until the cache has this version.
        head = decode_head(raw)
        self._expectations.note(view, name, self._expectations.to_show(view, head))
        if head.metadata.uid != base.metadata.uid:
            raise self._conflict(base, "has been replaced by another of that name")
        now = view.from_json(raw)
        if fields := change.changed_by_others(now):
            raise self._conflict(base, f"has had {', '.join(fields)} changed by somebody else")
        # The pass may have computed this write from a field that has since changed, so it starts
        # over. But after an outside call the write may be saving that call's result, and is sent
        # anyway.
        is_outdated = view.written and differs_elsewhere(base, now, self._unrelated)
        if is_outdated and not self._outside.happened:
            raise self._conflict(base, "has changed meanwhile")
        return msgspec.json.decode(raw, type=Patch)

    def _patch(
        self, view: View, api_resource: APIResource, base: Resource, patch: Patch, version: str
    ) -> bytes:
        name, uid = base.metadata.full_name, base.metadata.uid
        cluster = self._clusters.of(view)
        guard = {"resourceVersion": version} if version else {"uid": uid}
        body = patch | {"metadata": patch.get("metadata", {}) | guard}
        subresource = "/status" if "status" in patch and api_resource.has_status else ""
        path = f"{api_resource.item(name)}{subresource}?{STRICT}"
        update = self._writer.begin_update(cluster, api_resource, name, patch)

        def send(timeout: float) -> Expectation:
            update.reply = cluster.request(
                "PATCH", path, body, content_type=MERGE_PATCH, timeout=timeout
            )
            self._snapshot.note_written(written := view.from_json(update.reply))
            return awaiting(written.metadata.resource_version)

        self._writer.send_all(cluster, view, [Write(name, UPDATE, send, api_resource.kind, patch)])
        return update.reply

    def _had_no_effect(
        self, view: View, api_resource: APIResource, base: Resource, change: Change
    ) -> bool:
        if "status" in change.patch and not api_resource.has_status:
            # The status is ignored like this once the CRD has gained a status subresource.
            discovery = self._clusters.of(view).discovery
            discovery.forget(api_resource.api)
            if discovery.find(api_resource.api, api_resource.kind).has_status:
                raise self._conflict(base, "has a status subresource now")
        if len(_without_effect) >= _MOST_REMEMBERED:
            _without_effect.clear()
        # `_identity` does not cover the values of undeclared fields, so such a patch may matter
        # later.
        if not change.names_undeclared:
            _without_effect[_identity(base, change)] = time.monotonic() + _REMEMBER_FOR
        return False

    def _conflict(self, obj: Resource, what: str) -> ApiError:
        return self._clusters.conflict(obj.__kind__, obj.metadata.full_name, what)

    def _report_loss(self, base: Resource, change: Change, cause: str) -> None:
        # Log the values of a status only. It holds no Secret's data, and may be the only trace of
        # an outside call's result, such as the id of a purchase.
        lost = {"status": change.patch["status"]} if "status" in change.patch else {}
        fields = ", ".join(map(".".join, leaf_paths(change.patch))) or "a field"
        self._outside.report_loss(f"{fields} of {base.__kind__}", cause, **lost)


def _needs_read(view: View, change: Change, gaps: StatusGaps | None) -> bool:
    """Whether the patch depends on what only the stored object can tell."""
    if change.names_undeclared:
        return True
    # Owned objects are cached without a resourceVersion, which is needed to replace a list safely.
    if not view.written:
        return bool(change.lists)
    return bool(change.rewrites_items.intersection(gaps.inexact) if gaps else change.rewrites_items)


def _identity(base: Resource, change: Change) -> int:
    return hash(encode_json((base, change.patch)))


def _anticipate_generation(status: Patch, generation: int) -> None:
    """Without a status subresource, writing the status raises the generation by one.

    An `observedGeneration` that stayed behind would be corrected in each pass, for ever.
    """
    conditions = status.get("conditions")
    for part in [status, *(conditions if isinstance(conditions, list) else ())]:
        if generation and isinstance(part, dict) and part.get("observedGeneration") == generation:
            part["observedGeneration"] = generation + 1
