"""Decides whether to publish a resource, withdraw its copies, or pause.

Pausing leaves the copies as they are. It is the choice whenever a check is inconclusive.
"""

from msgspec.structs import replace

from kubeshard import ApiError, ClusterUnavailable, Context
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.identity import (
    IdentityError,
    Namespace,
    identity_hash,
)
from kubeshard_workers.controllers.replication.options import OPTIONS, POLICY
from kubeshard_workers.controllers.replication.plan import Plan, Subject, failed, passed
from kubeshard_workers.controllers.replication.selection import Selection
from kubeshard_workers.controllers.replication.views import Condition, Copy, Publication

Decision = tuple[Plan, list[Condition]]

_KIND, _SCOPE = "cache.kcp.io/resource-kind", "cache.kcp.io/resource-scope"


def decide(publication: Publication | None, before: Plan, ctx: Context) -> Decision:
    if publication is None or publication.metadata.deletion_timestamp:
        plan, conditions = Plan(action="withdraw"), list[Condition]()
    else:
        plan, conditions = _for_a_live_one(publication, before, ctx)
    if latest := publication and ctx.one(Publication, publication.metadata.name):
        metadata = latest.metadata  # the checks may have added an identity to the spec
        plan = replace(plan, publication=metadata.uid, generation=metadata.generation)
    if plan.action != "pause" and (problem := _hub_problem(ctx, create=plan.action == "publish")):
        return replace(plan, action="pause"), [*conditions, problem]
    return plan, conditions


def _for_a_live_one(publication: Publication, before: Plan, ctx: Context) -> Decision:
    resource, spec, client = ctx.key.name, publication.spec, ctx.client()
    pause, withdraw = Plan(action="pause"), Plan(action="withdraw")

    def invalid(plan: Plan, reason: str, message: object) -> Decision:
        return plan, [failed("ResourceValid", reason, message)]

    if (allowance := POLICY.allowance(ctx.key.cluster, resource)) is None:
        return invalid(
            withdraw, "NotPermitted", f"the operator's PUBLISH does not allow {resource}"
        )
    try:
        selection = Selection.of(publication)
    except ValueError as error:
        return invalid(pause, "InvalidSelector", error)
    try:
        served = client.find(spec.group, spec.resource, spec.version)
        if "watch" not in served.verbs:
            return invalid(pause, "NotPermitted", f"the cluster lets nobody watch {resource}")
        if allowance.namespaces and not served.namespaced:
            return invalid(
                withdraw, "NotPermitted", f"PUBLISH allows {resource} only in namespaces"
            )
        namespace = allowance.namespaces[0] if len(allowance.namespaces) == 1 else ""
        client.has_any(served, namespace)  # only to learn whether it may be listed
    except ApiError as error:
        if error.reason == "NotServed":
            # An API server that is starting may briefly report that a group is not served. So the
            # copies are withdrawn only if two checks in a row say so.
            gone = is_unserved(spec.group, spec.resource, ctx)
            plan = replace(withdraw if gone and before.unserved else pause, unserved=gone)
            return invalid(plan, "ResourceNotFound", error)
        if error.code in (403, 405):
            return invalid(pause, "NotPermitted", error)
        return pause, [failed("Synced", "SourceUnavailable", error)]
    subject = Subject(
        api=served.api,
        kind=served.kind,
        selection=selection,
        **allowance._asdict(),
    )
    try:
        subject.watch(ctx, resource)  # it reads nothing yet, but checks the limits of a watch
    except ValueError as error:
        return invalid(pause, "InvalidSelector", error)
    metadata = publication.metadata
    about = {_KIND: served.kind, _SCOPE: "Namespaced" if served.namespaced else "Cluster"}
    ctx.patch(publication, metadata=replace(metadata, annotations=metadata.annotations | about))
    try:
        plan = Plan(
            action="publish", subject=subject, identity_hash=identity_hash(publication, ctx)
        )
    except IdentityError as error:
        problem = failed("IdentityValid", *error.args)
        return replace(pause, subject=subject), [passed("ResourceValid"), problem]
    ctx.patch_status(publication, identity_hash=plan.identity_hash)
    return plan, [passed("ResourceValid"), passed("IdentityValid")]


def is_unserved(group: str, resource: str, ctx: Context) -> bool:
    """True only if discovery has answered, and no version of the group has the resource."""
    try:
        ctx.client().find(group, resource)
    except ApiError as error:
        return error.reason == "NotServed"
    return False


def _hub_problem(ctx: Context, *, create: bool) -> Condition | None:
    name = names.hub_namespace(ctx.key.cluster)
    identity = ctx.client().get(Namespace, "kube-system") or {}
    labels = {
        names.INSTALLATION: OPTIONS.installation,
        names.SOURCE_UID: identity["metadata"]["uid"],
    }
    try:
        hub = ctx.client(OPTIONS.hub)
        hub.has_any(Copy, name)  # fails without the CRD or the permission
        if (namespace := hub.get(Namespace, name)) is None:
            if create:
                hub.create(Namespace, {"metadata": {"name": name, "labels": labels}})
            return None
    except (ApiError, ClusterUnavailable) as error:
        if isinstance(error, ApiError) and error.reason == "AlreadyExists":
            return _hub_problem(ctx, create=False)
        return failed("Synced", "HubUnavailable", error)
    if labels.items() <= namespace["metadata"].get("labels", {}).items():
        return None
    wanted = " ".join(f"{label}={value}" for label, value in labels.items())
    message = (
        f"the hub's namespace {name} belongs to another installation or cluster. To take it over, "
        f"label it with {wanted}"
    )
    return failed("Synced", "Conflict", message)
