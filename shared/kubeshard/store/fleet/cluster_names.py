"""Which cluster each name stands for. Producers settle that, and workers compare theirs with it."""

from collections.abc import Collection, Sequence

from kubeshard.errors import KubeshardError
from kubeshard.store.connection import Store
from kubeshard.store.fleet.messages import Bid, Settled, Standing
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_HOLD_NAMES = Script("fleet.hold_names", runs_when_full=True)
_CHECK_IDENTITY = Script("fleet.check_identity", runs_when_full=True)
_READ_NAMES = Script("fleet.read_names", runs_when_full=True)


def hold_names(store: Store, bids: Sequence[Bid], departed: Collection[str]) -> list[Standing]:
    """`departed` are the clusters that the producer has had until now."""
    return decode(list[Standing], store.run(_HOLD_NAMES, bids=bids, departed=list(departed)))


def check_identity(store: Store, cluster: str, uid: str, *, is_served: bool) -> None:
    """Raises unless a watch may read the cluster with that UID under that name.

    `is_served` is False if the watch only reads it as a hub, on behalf of another cluster.
    """
    if other := store.run(_CHECK_IDENTITY, cluster=cluster, uid=uid, is_served=is_served):
        raise KubeshardError(
            f"cluster {cluster} is the same cluster as {other.decode()} and is not "
            "served twice. Remove one of them."
        )


def read_names(store: Store, clusters: Collection[str]) -> dict[str, Settled]:
    found = decode(list[Settled], store.run(_READ_NAMES, clusters=list(clusters)))
    return dict(zip(clusters, found, strict=True))
