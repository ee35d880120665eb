"""Which cluster each name stands for: producers settle that, and workers compare with it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubeshard.store.scripts import Store

SAME, OTHER, UNKNOWN, UNWATCHED = "same", "other", "unknown", "unwatched"
"""UNKNOWN if the producers have yet to reach the cluster, and UNWATCHED if none has that name."""

Proof = str | bool
"""What a worker has read of a cluster's identity, or True if it has no way to tell."""


class Bid(NamedTuple):
    """A producer's request to read a cluster under a name."""

    cluster: str
    uid: str
    """Empty until the producer has reached the cluster."""
    level: str
    since: int
    """From the last standing in which this very cluster was accepted, or 0."""
    is_fresh: bool
    """The cluster has answered just now. Only then can it take the name back from a later one."""
    outwaited: int
    """The name is taken over if its `heard_at` is still this."""


class Standing(NamedTuple):
    since: int
    """When the cluster got the name. It is 0 if the bid was not accepted."""
    contested: int
    """1 if another producer has found another cluster under the name."""
    heard_at: int
    """When a bid for the name was last accepted, or 0."""
    is_held: int
    """1 if that was within a lease."""


def hold_names(store: Store, producer: str, bids: Sequence[Bid]) -> list[Standing]:
    answers = store.run("hold_names", producer=producer, bids=[bid._asdict() for bid in bids])
    return [Standing(*answer) for answer in answers]


def proof_of(uid: str, level: str) -> Proof:
    return uid or (f"/{level}" if level else True)


def compare_identities(store: Store, proofs: Mapping[str, Proof]) -> dict[str, str]:
    verdicts = store.run("compare_identities", proofs=list(proofs.items()))
    return {name: verdict.decode() for name, verdict in zip(proofs, verdicts, strict=True)}
