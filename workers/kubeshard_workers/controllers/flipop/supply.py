"""Buys the addresses that a pool lacks. Each is billed, so none may be bought twice, or lost.

Before a purchase is sent, it is noted in an annotation of the pool. One write then adds the new
address to `spec.ips` and removes the note. If anything fails in between, a later pass finds the
note, and looks for the address instead of buying another.
"""

import math

from msgspec.structs import replace

from kubeshard import ApiError, Context
from kubeshard.providers import Postponed, ProviderError
from kubeshard_workers.controllers.flipop.calls import Calls
from kubeshard_workers.controllers.flipop.census import take_census
from kubeshard_workers.controllers.flipop.lost_purchase import Finding, digests, find
from kubeshard_workers.controllers.flipop.notes import (
    Purchase,
    purchase_of,
    with_notes,
    write_notes,
)
from kubeshard_workers.controllers.flipop.options import OPTIONS
from kubeshard_workers.controllers.flipop.pool_state import PoolState
from kubeshard_workers.controllers.flipop.views import PURCHASE, FloatingIPPool

_STAND_IN = "192.0.2.1"  # reserved for documentation, and only ever sent in a dry run
_FAILED = "creating new ip with provider: "
_LOOK_AGAIN_WITHIN = 10
_ASK_AGAIN_AFTER = 1


def keep(state: PoolState, ctx: Context) -> None:
    ctx.put(state, precious=bool(state.supply.unsaved))


class Buyer:
    def __init__(self, state: PoolState, calls: Calls, ctx: Context) -> None:
        self._state, self._supply, self._calls, self._ctx = state, state.supply, calls, ctx
        self._list_ips = getattr(calls.provider, "list_ips", None)

    @property
    def _pool(self) -> FloatingIPPool:
        """The pool, including the changes that this pass has written to it."""
        return self._ctx.related(FloatingIPPool)[0]

    def top_up(self) -> None:
        supply, now, metadata = self._supply, self._ctx.now, self._pool.metadata
        has_work = supply.unsaved or purchase_of(metadata) or self._should_buy()
        if has_work and now() < supply.due < math.inf and supply.generation == metadata.generation:
            return
        supply.due, supply.generation = math.inf, metadata.generation
        try:
            while self._step():
                pass
        except Postponed as delay:
            supply.due = now() + delay.retry_after
        except (ProviderError, ApiError) as error:
            if isinstance(error, ApiError):
                if error.reason == "Conflict":
                    raise
                unsaved = supply.unsaved or "a new address"
                error = ProviderError(f"cannot save {unsaved} to spec.ips: {error}", passing=True)
            supply.due = now() + error.wait(supply.attempts)
            supply.attempts, supply.error = supply.attempts + 1, f"{_FAILED}{error}"

    def _should_buy(self) -> bool:
        spec = self._pool.spec
        return (
            len(set(spec.ips)) < spec.desired_ips <= self._most
            and not self._state.claims.is_refused
        )

    @property
    def _most(self) -> int:
        return min(OPTIONS.max_desired_ips, OPTIONS.max_pool_ips)

    def _step(self) -> bool:
        """Takes the next step of a purchase. Returns False if there is nothing more to do now."""
        supply, spec = self._supply, self._pool.spec
        if supply.unsaved:
            return self._save()
        purchase = purchase_of(self._pool.metadata)
        # If two installations serve this cluster, only the first buys, and the purchase note may be
        # that one's. The second reports no error in the status, because the first would remove it
        # and the two would keep overwriting each other.
        if (purchase or self._should_buy()) and not self._ctx.is_first_installation():
            raise Postponed(_ASK_AGAIN_AFTER)
        if purchase:
            return self._close() if purchase.at == supply.fruitless else self._look_for(purchase)
        if self._should_buy():
            return self._buy()
        supply.attempts, supply.error = 0, ""
        if spec.desired_ips > max(self._most, len(set(spec.ips))):
            supply.error = (
                f"nothing is bought, since desiredIPs is above the limit of {self._most}: "
                "lower it, or ask the operator to raise KUBESHARD_MAX_DESIRED_IPS"
            )
        return False

    def _buy(self) -> bool:
        pool, supply, calls, ctx = self._pool, self._supply, self._calls, self._ctx
        name, spec = pool.metadata.full_name, pool.spec
        live = ctx.fetch(FloatingIPPool, name)
        # If the pool was edited since it was cached, buy nothing. The watch will trigger another
        # pass, which validates the new spec first.
        if live is None or (live.metadata.uid, live.spec) != (pool.metadata.uid, spec):
            return False
        trial = {"spec": {"ips": [*spec.ips, _STAND_IN]}}
        ctx.client().patch(FloatingIPPool, name, trial, dry_run=True)
        before = calls.make("ListIPs", self._list_ips, spec.region) if self._list_ips else ()
        purchase = Purchase(pool.metadata.uid, ctx.now(), calls.name, spec.region, digests(before))
        # The note's write may succeed although its reply is lost, and a later pass must then know
        # that no purchase was sent.
        supply.fruitless = purchase.at
        keep(self._state, ctx)
        if not write_notes(pool, ctx, purchase=purchase):
            return False
        supply.fruitless = 0
        keep(self._state, ctx)
        try:
            ip = calls.make("CreateIP", calls.provider.create_ip, spec.region)
        except ProviderError as error:
            if error.maybe_done:
                ctx.log.warning(f"a purchase may have been made, and will be looked for: {error}")
            else:
                supply.fruitless = purchase.at
                self._close()
            raise
        ctx.log.info("bought a floating IP", ip=ip, provider=calls.name)
        return self._got(ip, purchase)

    def _look_for(self, purchase: Purchase) -> bool:
        pool, supply, calls, ctx = self._pool, self._supply, self._calls, self._ctx
        write_notes(pool, ctx, purchase=(purchase := replace(purchase, unanswered=True)))
        if purchase.doubt:
            finding = Finding(doubt=purchase.doubt)
        elif self._list_ips and purchase.provider == calls.name:
            holders = calls.make("ListIPs", self._list_ips, purchase.region)
            census = take_census(ctx, purchase.uid)
            finding = find(purchase, holders, pool.spec.ips, census, ctx.now())
        else:
            finding = Finding(doubt=f"the addresses at {purchase.provider} cannot be listed")
        if finding.ip:
            ctx.log.info("found the floating IP that was bought", ip=finding.ip)
            return self._got(finding.ip, purchase)
        if finding.bought_nothing:
            return self._close()
        supply.error = f"{_FAILED}a purchase got no answer, and "
        if finding.doubt:
            supply.error += (
                f"{finding.doubt}. Add the address to spec.ips if there is one, and then remove "
                f"the annotation {PURCHASE}. Until then nothing is bought."
            )
            if write_notes(pool, ctx, purchase=replace(purchase, doubt=finding.doubt)):
                ctx.log.error(supply.error)
        else:
            supply.error += "its address is being looked for"
            supply.due = ctx.now() + min(1 + abs(ctx.now() - purchase.at) / 4, _LOOK_AGAIN_WITHIN)
        return False

    def _got(self, ip: str, purchase: Purchase) -> bool:
        self._supply.unsaved, self._supply.unsaved_from = ip, purchase.at
        keep(self._state, self._ctx)
        with self._ctx.outside():  # entering it stores the record, before anything else can fail
            return True

    def _save(self) -> bool:
        pool, supply = self._pool, self._supply
        fields: dict[str, object] = {}
        if supply.unsaved not in pool.spec.ips:
            fields["spec"] = replace(pool.spec, ips=(*pool.spec.ips, supply.unsaved))
        # Remove the note only if it is for this purchase. A worker that was paused can restore an
        # old record long after that purchase's note was removed.
        if (purchase := purchase_of(pool.metadata)) and purchase.at == supply.unsaved_from:
            fields["metadata"] = with_notes(pool, purchase=None)
        if fields and not self._ctx.patch(pool, **fields):
            return False  # the pool is gone, and the next pass logs the address
        supply.unsaved, supply.attempts, supply.error = "", 0, ""
        keep(self._state, self._ctx)
        self._ctx.again_after(0)  # the next pass claims and assigns the new address
        return True

    def _close(self) -> bool:
        return write_notes(self._pool, self._ctx, purchase=None)
