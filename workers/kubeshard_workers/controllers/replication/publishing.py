"""The planner's pass over all the publications of one resource.

It makes the plan, counts the objects and their copies, and removes the finalizer of a deleted
publication once its copies are gone. From time to time it also sweeps: it enqueues the copier's key
for every object and every copy, so that all are compared again.
"""

import time
from hashlib import blake2b

from kubeshard import ApiError, ClusterUnavailable, Context, Incomplete, Key, with_conditions
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.checks import decide
from kubeshard_workers.controllers.replication.options import OPTIONS
from kubeshard_workers.controllers.replication.plan import (
    COPIER,
    EXCLUDED,
    Hitch,
    Plan,
    Progress,
    failed,
    oldest_first,
    passed,
)
from kubeshard_workers.controllers.replication.views import (
    Condition,
    Copy,
    CopyOrigin,
    Counts,
    Publication,
)

_RECHECK_SOUND, _RECHECK_TROUBLED = 30, 5
_SWEEP_EVERY = 600
_COUNT_EVERY = 1


def publish_resource(key: Key, ctx: Context) -> None:
    for publication in ctx.related(Publication):
        ctx.add_finalizer(publication)
    publications = oldest_first(ctx.related(Publication))
    active = next(iter(publications), None)
    if active is None and not ctx.count(CopyOrigin):
        ctx.put(None)
        ctx.wake(COPIER, _hitches(ctx))
        return
    progress = ctx.recall(Progress) or Progress(Plan(action="pause"))
    if (now := time.time()) >= progress.check_at or progress.checked != _grounds(ctx):
        plan, progress.conditions = decide(active, progress.plan, ctx)
        if plan != progress.plan:
            progress.plan, progress.sweep_at = plan, 0
        sound = plan.action == "publish"
        progress.check_at = now + (_RECHECK_SOUND if sound else _RECHECK_TROUBLED)
        progress.checked, progress.count_at = _grounds(ctx), 0
        ctx.put(progress)
    if now < progress.count_at:
        ctx.again_after(progress.count_at - now)
        return
    progress.count_at = now + _COUNT_EVERY
    ctx.again_after(progress.check_at - now)
    try:
        counts = _sweep_and_count(progress, ctx)
    except Incomplete:
        # A watch is still listing, and the key runs again when it has finished. Sweep then, because
        # a new watch reports no objects that were deleted before it began.
        counts, progress.sweep_at = None, 0
        ctx.again_after(_RECHECK_TROUBLED)
    ctx.put(progress)
    for publication in publications:
        if publication.metadata.deletion_timestamp:
            _let_go(publication, ctx)
        elif publication is active:
            _report(publication, progress, counts, ctx)
        else:
            message = f"{publications[0].metadata.name} is older, and publishes {key.name} too"
            _set_status(publication, ctx, [failed("ResourceValid", "Duplicate", message)])


def _grounds(ctx: Context) -> str:
    """A hash of the plan's inputs. When it changes, the checks are repeated at once."""
    everything = (each.metadata for each in oldest_first(ctx.related(Publication)))
    facts = [
        (m.uid, m.generation, m.deletion_timestamp, sorted(m.annotations.items()))
        for m in everything
    ]
    return blake2b(repr((OPTIONS, facts)).encode(), digest_size=8).hexdigest()


def _hitches(ctx: Context) -> dict[str, Hitch]:
    prefix = f"{ctx.key.name}/"
    return {key: hitch for key, hitch in ctx.recall_all(Hitch).items() if key.startswith(prefix)}


def _sweep_and_count(progress: Progress, ctx: Context) -> Counts:
    resource, subject = ctx.key.name, progress.plan.subject
    sources = subject.watch(ctx, resource) if subject else None
    counts = Counts(local=sources.count() if sources else 0, cache=ctx.count(CopyOrigin))
    if time.time() >= progress.sweep_at and progress.plan.action != "pause":
        keys = {f"{resource}/{name}" for name in (sources.names() if sources else ())}
        keys.update(
            each.spec.source.key_at(each.metadata) or "" for each in ctx.related(CopyOrigin)
        )
        ctx.wake(COPIER, keys | _hitches(ctx).keys(), urgent=False)
        progress.sweep_at = time.time() + _SWEEP_EVERY
    return counts


def _report(
    publication: Publication, progress: Progress, counts: Counts | None, ctx: Context
) -> None:
    conditions, drained = list(progress.conditions), False
    if counts and progress.plan.subject:
        hitches = _hitches(ctx)
        problems = sorted(key for key, hitch in hitches.items() if hitch.reason != EXCLUDED)
        counts = Counts(local=counts.local - (len(hitches) - len(problems)), cache=counts.cache)
        if progress.plan.action == "publish":
            # An object whose copy's name is taken in the hub will never get a copy, so it must not
            # keep the publication from becoming Ready.
            lacking = sum(hitches[key].reason == "Conflict" for key in problems)
            drained = counts.cache + lacking == counts.local
            conditions.append(passed("ReplicationStarted"))
            if problems:
                first = hitches[problems[0]]
                more = f" (and {len(problems) - 1} more)" if problems[1:] else ""
                conditions.append(
                    failed("Synced", first.reason, f"{problems[0]}{more}: {first.message}")
                )
            elif drained or publication.status.phase == "Ready":
                conditions.append(passed("Synced"))
    elif progress.plan.action == "publish" and (subject := progress.plan.subject):
        stored = publication.status.conditions  # kept while a watch is still listing
        conditions += [each for each in stored if each.type in ("ReplicationStarted", "Synced")]
        if trouble := subject.watch(ctx, ctx.key.name).trouble():
            conditions.append(failed("Synced", "SourceUnavailable", trouble))
    elif counts and publication.status.resource_counts and progress.plan.action == "pause":
        counts = Counts(local=publication.status.resource_counts.local, cache=counts.cache)
    _set_status(
        publication,
        ctx,
        conditions,
        phase="Ready" if drained else publication.status.phase or "Initializing",
        resource_counts=counts or publication.status.resource_counts,
    )


def _set_status(
    publication: Publication, ctx: Context, conditions: list[Condition], **fields: object
) -> None:
    """Writes the status. Conditions that are not given are removed, as they may be out of date."""
    judged = {each.type for each in conditions}
    current = tuple(
        each for each in with_conditions(publication, *conditions) if each.type in judged
    )
    ctx.patch_status(publication, conditions=current or None, **fields)


def _let_go(publication: Publication, ctx: Context) -> None:
    uid = publication.metadata.uid
    ours = f"{names.INSTALLATION}={OPTIONS.installation},{names.PUBLICATION}={uid}"
    conditions = [failed("ResourceValid", "Deleting", "its copies are being removed")]
    try:
        left = ctx.client(OPTIONS.hub).has_any(Copy, names.hub_namespace(ctx.key.cluster), ours)
    except (ApiError, ClusterUnavailable) as error:
        # Without the CRD there can be no copy.
        if left := not (isinstance(error, ApiError) and error.reason == "NotServed"):
            conditions.append(failed("Synced", "HubUnavailable", error))
    _set_status(publication, ctx, conditions, phase="Deleting" if left else "Deleted")
    if left:
        ctx.again_after(_COUNT_EVERY)
    else:
        ctx.remove_finalizer(publication)
