"""Keeps a tally of each workload's pods in Redis. It writes nothing to any cluster."""

from kubeshard import Context, Controller, Key
from kubeshard.owners import (
    CACHE,
    PERMITS,
    NodeInvalidOwner,
    OwnerError,
    OwnerLookupFailed,
    owners_for,
)
from kubeshard_workers.controllers.workloads.tally import Tally, tally
from kubeshard_workers.controllers.workloads.views import Pod

_RETRY_FAILED = 30
_RETRY_BROKEN_CHAIN = 300  # long, because a change to a watched owner enqueues the key anyway


def siblings(pod: Pod) -> str:
    """The key of a pod. Pods with the same controller share it, and so share one owner lookup."""
    namespace, parent = pod.metadata.namespace, pod.metadata.parent
    return (
        f"{namespace}/{parent.api_version}/{parent.kind}/{parent.name}/{parent.uid}"
        if parent
        else namespace
    )


workloads = Controller(
    "workloads",
    Pod,
    key=siblings,
    read_only=True,
    shares=CACHE,
    record=Tally,
    events=False,
    permits=PERMITS,
)


@workloads.reconcile_key
def count_pods(_: Key, ctx: Context) -> None:
    if not (pods := ctx.related(Pod)):
        ctx.put(None)
        return
    try:
        owner = owners_for(ctx).top_owner(pods[0].metadata.parent)
    except NodeInvalidOwner:
        ctx.put(tally(pods, "static", None))
    except OwnerError as error:
        ctx.put(tally(pods, "unresolved", None, f"{type(error).__name__}: {error}"))
        ctx.again_after(
            _RETRY_FAILED if isinstance(error, OwnerLookupFailed) else _RETRY_BROKEN_CHAIN
        )
    else:
        ctx.put(tally(pods, "owned" if owner else "unowned", owner))
