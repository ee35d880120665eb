"""A worker's side of the work queue: claiming keys, keeping their leases, and finishing them."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from kubeshard.key import scoped
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.fleet.process_name import new_process_name
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.messages import (
    BACKGROUND,
    CALL_AGAIN_MS,
    FRESH,
    Claim,
    ExchangeReply,
    KeyBug,
    Lease,
    Outcome,
    StoredState,
    Turn,
)

SURVEY_EVERY = 0.05
"""How often a worker that has no room checks whether its shards still have due keys."""

OTHER_SUBQUEUES = scoped("", "")
"""In the `quotas` of an exchange, it stands for each subqueue that is not named there."""

_EXCHANGE = Script("workqueue.exchange", runs_when_full=True)
_BACKGROUND_FIRST_EVERY = 8  # exchanges, so that a stream of changes cannot starve a listing


@lru_cache(maxsize=8192)
def shares_of(cluster: str, controller: str) -> tuple[str, str, str]:
    """A key uses a share of the worker's threads for its cluster, its controller and its subqueue.

    These are the names of the three, for the `quotas` and `parked` of an exchange.
    """
    return scoped(cluster, ""), scoped("", controller), scoped(cluster, controller)


class Exchange(NamedTuple):
    claims: list[Claim]
    drained: list[int]
    """The shards that were found to hold nothing more for this worker."""
    wait: float | None
    """Seconds until a timer fires or a lease runs out."""
    view_without_producer: str
    """A view of this worker that no producer fills, if due keys are left for that reason."""
    bugs: list[KeyBug]


class Reach(NamedTuple):
    """Where a worker may work, going by what it has read of its clusters' identities."""

    clusters: Mapping[str, str | bool]
    """Each cluster's UID, or True if it cannot be read. Keys are given only where it is that of
    the cluster whose objects are cached."""
    barred: Sequence[str] = ()
    """What is paused, and subqueues that also need a second cluster, which is wrong or has yet to
    be checked."""
    unserved: Sequence[str] = ()
    """Clusters and subqueues for which the worker does not count in a deploy."""
    wrong: Sequence[str] = ()
    """Those among `unserved` that a wrong cluster keeps it from."""


class WorkQueue:
    """Only one thread may call `exchange`."""

    def __init__(
        self,
        store: Store,
        clusters: Iterable[str],
        controllers: Mapping[str, Sequence[str]],
        per_key: Collection[str] = (),
    ) -> None:
        """`controllers` gives the names of each controller's views, with its own view first.

        `per_key` names the controllers that also run for keys with no object of their own.
        """
        self.store = store
        self.reach = Reach(dict.fromkeys(clusters, True))
        self.worker = new_process_name()
        self._controllers = controllers
        # A requeue can find such keys only through the objects of their other views.
        self._requeued_views = {name: controllers[name][1:] for name in per_key}
        self._exchanges = 0
        # When each shard was last served. It is kept for each priority, or a shard's fresh keys
        # would use up the turns of its background keys.
        self._served_in: dict[int, Counter[int]] = {FRESH: Counter(), BACKGROUND: Counter()}
        self._surveyed_at = self._called_again_at = 0.0
        self._copies: dict[str, StoredState | None] = {}
        """By key, the precious states that no later pass is known to have replaced."""

    def exchange(
        self,
        *,
        outcomes: Sequence[Outcome] = (),
        renew: Iterable[Claim] = (),
        shards: Collection[int] = (),
        room: int = 0,
        quotas: Mapping[str, int] = {},
        parked: Iterable[str] = (),
        busy: Collection[str] = (),
        check_copies: bool = False,
    ) -> Exchange:
        """Finishes keys, renews leases, and claims up to `room` keys from `shards`.

        Args:
            quotas: The most keys to claim for each of the `shares_of`, or for `OTHER_SUBQUEUES`.
                Keys beyond that are left waiting, and so draw other workers.
            parked: The `shares_of` whose cluster does not answer. Their keys draw no worker.
            busy: The `Claim.namespace` of keys to pass over.
            check_copies: Compares the copies of precious states with what Redis has.
        """
        self._exchanges += 1
        token, reach = f"{self.worker}/{self._exchanges}", self.reach
        if survey := (now := time.monotonic()) - self._surveyed_at >= SURVEY_EVERY:
            self._surveyed_at = now
        if calls_again := survey and now - self._called_again_at >= CALL_AGAIN_MS / 1000:
            self._called_again_at = now
        self._copies |= {each.key: each.state for each in outcomes if each.state_is_precious}
        reply = ExchangeReply(
            *self.store.run(
                _EXCHANGE,
                token=token,
                outcomes=outcomes,
                renew=[Lease(claim.key.stored, claim.token) for claim in renew],
                copies=self._copies if check_copies else {},
                shards=list(shards),
                turns=self._turns(shards),
                survey=survey,
                calls_again=calls_again,
                room=room,
                clusters=reach.clusters,
                controllers=self._controllers,
                requeued_views=self._requeued_views,
                quotas=quotas,
                parked=dict.fromkeys((*parked, *reach.barred), True),
                busy=dict.fromkeys(busy, True),
                busy_count=len(busy),
            )
        )
        for key in reply.replaced_copies:
            del self._copies[key.decode()]
        now = time.monotonic()
        claims = [Claim(*fields, token=token, claimed_at=now) for fields in reply.claims]
        for claim in claims:
            self._served_in[claim.priority][claim.shard] = self._exchanges
        return Exchange(
            claims,
            reply.drained,
            None if reply.wait_ms is None else reply.wait_ms / 1000,
            (reply.view_without_producer or b"").decode(),
            [decode(KeyBug, each) for each in reply.bugs],
        )

    def wait_for_work(self, shards: Iterable[int], timeout: float) -> int | None:
        """Returns a shard on which a key has fallen due, or None after `timeout` seconds."""
        lists = [
            self.store.key(keys.WAKE_UP, shard, name)
            for shard in shards
            for name in self._controllers
        ]
        popped = self.store.command("BLPOP", *lists, timeout)
        return int(popped[1]) if popped else None

    def _turns(self, shards: Collection[int]) -> list[Turn]:
        """Fresh keys come first, and the shard that has gone longest without a claim."""
        turns = [
            Turn(priority, sorted(shards, key=served_in.__getitem__))
            for priority, served_in in self._served_in.items()
        ]
        return turns if self._exchanges % _BACKGROUND_FIRST_EVERY else turns[::-1]
