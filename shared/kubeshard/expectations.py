"""Writes that the cache does not show yet. While a key has any, it is not reconciled.

A write is recorded in one of the states below before it is sent. Most replies replace that with a
version for the watch to reach, which expectations.lua waits for. The rest is settled here.
"""

from kubeshard.attempt import Attempt
from kubeshard.key import scoped
from kubeshard.resource import Head, Resource
from kubeshard.store.scripts import EXPIRY
from kubeshard.view import View

UPDATING = "?update"
CREATING = "?create"  # followed by the request's timeout, in seconds
DELETING = "?delete"  # followed by the object's `identity`
DELETED = "?deleted"  # likewise; a delete's reply often has no version
SETTLED = ""

_LATE_ARRIVAL = 1


def expectation_key(cluster: str, view: View, name: str) -> str:
    """The watch that will show a write, and the object. No other kind's event can settle it."""
    return f"{scoped(cluster, str(view.source))}\n{name}"


def identity(obj: Resource) -> str:
    """What leaves the cache when a delete shows. Only the controller's own view has versions."""
    return f"{obj.metadata.uid}@{obj.metadata.resource_version}"


def version_to_await(attempt: Attempt, view: View, live: Head) -> str:
    """An object that the watch leaves out would never show, so there is nothing to wait for."""
    metadata = live.metadata
    watched = (
        view.selector.matches(metadata.labels)
        and view.source.name in ("", metadata.name)
        and view.mapping.place(attempt.cluster.name)[1] in ("", metadata.namespace)
    )
    return metadata.resource_version if watched else SETTLED


def satisfied(attempt: Attempt) -> bool:
    """False if the pass must not run now; the key is then woken when there is news."""
    if not attempt.claim.doubts:
        return True
    views = {
        expectation_key(attempt.cluster.name, view, ""): view
        for view in attempt.controller.views.values()
        if view.written or view.owned
    }
    standing: dict[View, set[str]] = {}
    ready = True
    for stored_key, stored_state, age_ms in attempt.claim.doubts:
        key, age = stored_key.decode(), age_ms / 1000
        state, _, detail = stored_state.decode().partition(" ")
        name = key.partition("\n")[2]
        if (view := views.get(key.removesuffix(name))) is None:  # from before an upgrade
            attempt.replies[key] = SETTLED
        elif state != DELETED:
            ready = False
            _settle_by_reading(attempt, view, key, state, detail, age)
        else:
            if view not in standing:
                standing[view] = _standing(attempt, view)
            if detail in standing[view]:  # the event that removes it also wakes the key
                ready = False
                attempt.again_after(EXPIRY - age)
            else:
                attempt.replies[key] = SETTLED
    return ready


def _standing(attempt: Attempt, view: View) -> set[str]:
    if view.owned:
        return {identity(each.obj) for each in attempt.cached(view) if not each.terminating}
    return set(map(identity, attempt.objects(view)))


def _settle_by_reading(
    attempt: Attempt, view: View, key: str, state: str, detail: str, age: float
) -> None:
    """Whether or not the write landed, the cache shows the truth once it reaches a live read."""
    live = attempt.cluster_of(view).read_head(*view.source[:2], key.partition("\n")[2])
    if state == DELETING:
        stands = live and detail.startswith(live.metadata.uid) and not live.metadata.terminating
        reply = SETTLED if stands else f"{DELETED} {detail}"
    elif live is None:
        if state == CREATING and (wait := float(detail) + _LATE_ARRIVAL - age) > 0:
            attempt.again_after(wait)  # the request may still be on its way
            return
        reply = SETTLED
    else:
        reply = version_to_await(attempt, view, live)
    attempt.replies[key] = reply
    attempt.again_after(0)
