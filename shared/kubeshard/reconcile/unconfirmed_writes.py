"""Settles the writes of earlier passes that have no version for Redis to wait for.

Those are deletes, and writes whose reply never came or was a conflict.
"""

from functools import cache, partial

from kubeshard.api.view import View
from kubeshard.reconcile.current_pass import Pass
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, identity
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.store.expectations.messages import (
    CREATING,
    DELETED,
    DELETING,
    Expectation,
    UnconfirmedWrite,
)
from kubeshard.store.messages import decode
from kubeshard.store.timing import EXPIRY

_LATE_ARRIVAL = 1  # seconds that a create may still land after its timeout


def settle_earlier_writes(current: Pass) -> bool:
    """Returns False if the reconcile must not run yet. The key then runs again when it can."""
    if not current.claim.unconfirmed_writes:
        return True
    expectations, may_run = current.expectations, True
    views = [view for view in current.controller.views.values() if view.written or view.owned]
    still_cached = cache(partial(_not_deleted, current.snapshot))
    for each in decode(list[UnconfirmedWrite], current.claim.unconfirmed_writes):
        name = each.write.partition("\n")[2]
        # Several views may share one watch.
        if not (alike := [v for v in views if expectations.name_of(v, name) == each.write]):
            expectations.discard(each.write)
        elif each.state != DELETED:
            may_run = False
            _settle_by_reading(current, alike, name, each)
        elif any(each.detail in still_cached(view) for view in alike):
            # The event that removes it will enqueue the key.
            may_run = False
            current.schedule.again_after(EXPIRY - each.age_ms / 1000)
        else:
            expectations.note(alike[0], name, NOTHING_TO_AWAIT)
    return may_run


def _not_deleted(snapshot: Snapshot, view: View) -> set[str]:
    if view.owned:
        return {identity(each.obj) for each in snapshot.cached(view) if not each.terminating}
    return set(map(identity, snapshot.objects(view)))


def _settle_by_reading(
    current: Pass, views: list[View], name: str, write: UnconfirmedWrite
) -> None:
    """Whether or not the write landed, the cache is right once it shows what a live read does."""
    view = views[0]
    live = current.clusters.of(view).read_head(view.source.api, view.source.kind, name)
    if write.state == DELETING and write.detail:
        stands = live and write.detail.startswith(live.metadata.uid)
        failed = live and stands and not live.metadata.terminating
        result = NOTHING_TO_AWAIT if failed else Expectation(DELETED, write.detail)
    elif live is None:
        if write.state == CREATING:
            wait = float(write.detail) + _LATE_ARRIVAL - write.age_ms / 1000
            if wait > 0:  # the request may still be on its way
                current.schedule.again_after(wait)
                return
        result = current.expectations.to_forget(current.snapshot.find(views, name))
    else:
        result = current.expectations.to_show(view, live)
    current.expectations.note(view, name, result)
    current.schedule.again_after(0)
