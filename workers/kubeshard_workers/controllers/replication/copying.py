"""The copier's pass over one object: creates, updates or deletes its copy in the hub.

A copy is deleted only after a read from the API server confirms that it is no longer wanted.
"""

import re

from msgspec.structs import replace

from kubeshard import ApiError, ClusterUnavailable, Context, Key
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.checks import is_unserved
from kubeshard_workers.controllers.replication.options import OPTIONS
from kubeshard_workers.controllers.replication.plan import (
    EXCLUDED,
    PLANNER,
    Hitch,
    Plan,
    Progress,
    oldest_first,
)
from kubeshard_workers.controllers.replication.policy import SECRETS
from kubeshard_workers.controllers.replication.views import Copy, Publication, Source, digest_of
from kubeshard_workers.controllers.replication.wrapping import Manifest, without_values, wrap

_RETRY_CONFLICT = 30  # the conflicting object is not watched, so it has to be polled
_RETRY_CONFIRMATION = 5
_TOO_LARGE = Hitch(
    reason="TooLarge",
    message="it is above 1 MiB, or too large or deep for the hub, so only its name is copied",
    has_copy=True,
)
# The messages with which etcd, its gRPC client, and Go's JSON and YAML decoders refuse an object
# that is too large or too deeply nested.
_SIZE_REFUSAL = re.compile("request is too large|larger than max|exceeded max depth")


def copy_object(key: Key, ctx: Context) -> None:
    resource, _, name = key.name.partition("/")
    copy = ctx.one(Copy)
    # Without a plan there is nothing to do yet. When the planner makes one, it enqueues all the
    # keys of this resource again.
    plan = progress.plan if (progress := ctx.recall(Progress, resource)) else None
    if plan and plan.action == "pause":
        return
    try:
        hitch = _Pass(resource, name, copy, plan, ctx).run() if plan else None
    except (ApiError, ClusterUnavailable) as error:
        if not (isinstance(error, ApiError) and error.reason == "Conflict"):
            reason = "HubUnavailable" if error.cluster == OPTIONS.hub else "SourceUnavailable"
            _note(Hitch(reason=reason, message=str(error), has_copy=bool(copy)), resource, ctx)
        raise
    _note(hitch, resource, ctx)


def _note(hitch: Hitch | None, resource: str, ctx: Context) -> None:
    if hitch != ctx.recall(Hitch):
        ctx.put(hitch)
        ctx.wake(PLANNER, [resource])


class _Pass:
    def __init__(
        self, resource: str, name: str, copy: Copy | None, plan: Plan, ctx: Context
    ) -> None:
        self._resource, self._name, self._copy, self._plan, self._ctx = (
            resource,
            name,
            copy,
            plan,
            ctx,
        )
        self._plural, _, self._group = resource.partition(".")
        self._is_secret = resource == SECRETS

    def run(self) -> Hitch | None:
        plan, ctx = self._plan, self._ctx
        cached = plan.subject and plan.subject.watch(ctx, self._resource).get(self._name)
        if cached is None:
            source = None
        else:
            source = cached if isinstance(cached, Source) else self._wanted(self._read_live())
        if source and (not source.terminating or (source.has_finalizers and self._copy)):
            return self._write(source)
        if self._copy:
            if self._is_surely_unwanted():
                ctx.delete([self._copy])
            else:  # the API server disagrees with the cache or the plan, so look again soon
                ctx.again_after(_RETRY_CONFIRMATION)
        return Hitch(reason=EXCLUDED) if cached else None

    def _write(self, source: Source) -> Hitch | None:
        """If the hub refuses the object for its size, the copy holds only its name."""
        omitted = replace(source, content=b"")
        was_refused = self._copy is not None and self._holds(self._wrap(omitted))
        if source.content and not was_refused:
            try:
                return self._write_copy(self._wrap(source))
            except ApiError as error:
                if not (error.code == 413 or _SIZE_REFUSAL.search(str(error))):
                    raise error.without_detail() if self._is_secret else error from None
        return self._write_copy(self._wrap(omitted)) or _TOO_LARGE

    def _wrap(self, source: Source) -> Manifest:
        cluster = self._ctx.key.cluster
        return wrap(source, cluster, self._resource, self._plan, OPTIONS.installation)

    def _holds(self, wanted: Manifest) -> bool:
        return self._copy is not None and self._copy.digest == digest_of(wanted)

    def _write_copy(self, wanted: Manifest) -> Hitch | None:
        if self._holds(wanted) or self._store(wanted):
            return None
        self._ctx.again_after(_RETRY_CONFLICT)
        place = "{namespace}/{name}".format(**wanted["metadata"])
        return Hitch(reason="Conflict", message=f"the hub's {place} is not ours")

    def _store(self, wanted: Manifest) -> bool:
        """False if somebody else's object has the name."""
        hub, ours = self._ctx.client(OPTIONS.hub), wanted["metadata"]
        if self._copy is None:
            try:
                hub.create(Copy, wanted)
                return True
            except ApiError as error:
                if error.reason != "AlreadyExists":
                    raise
        if (live := hub.get(Copy, f"{ours['namespace']}/{ours['name']}")) is None:
            self._ctx.again_after(_RETRY_CONFIRMATION)
            return True
        theirs = live["metadata"]
        installation = theirs.get("labels", {}).get(names.INSTALLATION)
        if installation != OPTIONS.installation or Copy.of(live).key != self._ctx.key.name:
            return False
        if digest_of(live) != digest_of(wanted):
            merged = {part: theirs.get(part, {}) | ours[part] for part in ("labels", "annotations")}
            hub.replace(Copy, {"metadata": theirs | merged, "spec": wanted["spec"]})
        return True

    def _read_live(self) -> Manifest | None:
        assert self._plan.subject
        client, version = self._ctx.client(), self._plan.subject.api.rpartition("/")[2]
        return client.get(client.find(self._group, self._plural, version), self._name)

    def _wanted(self, live: Manifest | None) -> Source | None:
        """Returns the object as it is to be copied, or None if the plan excludes it.

        The checks are made on the same body that would be written, and not on a cached version.
        """
        if live is None or (subject := self._plan.subject) is None:
            return None
        metadata = live["metadata"]
        namespace = metadata.get("namespace", "")
        if (
            not subject.selection.matches(live)
            or names.INSTALLATION in metadata.get("labels", {})
            or (subject.namespaces and namespace not in subject.namespaces)
        ):
            return None
        if self._is_secret:
            is_token = live.get("type") == "kubernetes.io/service-account-token"
            if is_token or namespace == OPTIONS.identity_namespace:
                return None
            live = live if subject.secret_values else without_values(live)
        return Source.of(live)

    def _is_surely_unwanted(self) -> bool:
        plan, ctx = self._plan, self._ctx
        if plan.subject:
            if (live := self._read_live()) is None:
                return True
            if source := self._wanted(live):
                return source.terminating and not source.has_finalizers
        # Only the plan excludes this object, and the plan may be out of date. Before deleting,
        # check that the active publication is still the one that the plan was made from.
        active = oldest_first(
            each
            for each in map(Publication.from_dict, ctx.client().list(Publication))
            if (each.spec.group, each.spec.resource) == (self._group, self._plural)
        )
        if not active or (metadata := active[0].metadata).deletion_timestamp:
            return True
        unchanged = (metadata.uid, metadata.generation) == (plan.publication, plan.generation)
        return unchanged and (not plan.unserved or is_unserved(self._group, self._plural, ctx))
