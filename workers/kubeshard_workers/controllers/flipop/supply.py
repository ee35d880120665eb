"""Buys the addresses that a pool lacks. Each is billed, so none is bought that cannot be saved."""

import math
import time

from msgspec.structs import replace

from kubeshard import ApiError, Context
from kubeshard.providers import Postponed, ProviderError
from kubeshard_workers.controllers.flipop.calls import Calls
from kubeshard_workers.controllers.flipop.pool_state import PoolState
from kubeshard_workers.controllers.flipop.views import FloatingIPPool

_STAND_IN = "192.0.2.1"  # reserved for documentation, and only ever sent in a dry run


def keep(state: PoolState, ctx: Context) -> None:
    ctx.put(state, precious=bool(state.supply.unrecorded))


def top_up(pool: FloatingIPPool, state: PoolState, calls: Calls, ctx: Context) -> tuple[str, ...]:
    """Returns the spec's addresses as they are afterwards."""
    supply, ips = state.supply, pool.spec.ips
    if not supply.unrecorded and len(set(ips)) >= pool.spec.desired_ips:
        supply.due, supply.attempts, supply.error = math.inf, 0, ""
        return ips
    if time.time() < supply.due < math.inf:
        return ips
    try:
        while _step(pool, state, calls, ctx):
            supply.attempts, supply.error = 0, ""
            ips = ctx.related(FloatingIPPool)[0].spec.ips
        supply.due = math.inf
    except Postponed as delay:
        supply.due = time.time() + delay.retry_after
    except (ProviderError, ApiError) as error:
        if isinstance(error, ApiError):
            if error.reason == "Conflict":
                raise
            unsaved = ", ".join(supply.unrecorded) or "a new address"
            error = ProviderError(f"cannot save {unsaved} to spec.ips: {error}", passing=True)
        supply.due = time.time() + error.wait(supply.attempts)
        supply.attempts, supply.error = (
            supply.attempts + 1,
            f"creating new ip with provider: {error}",
        )
    return ips


def _step(pool: FloatingIPPool, state: PoolState, calls: Calls, ctx: Context) -> bool:
    """Saves what has been bought, or buys one more. False if there is nothing to do."""
    supply, name = state.supply, pool.metadata.full_name
    live = ctx.fetch(FloatingIPPool, name)
    if live is None or live.metadata.uid != pool.metadata.uid:
        return False
    spec = live.spec
    if supply.unrecorded:
        new = [ip for ip in supply.unrecorded if ip not in spec.ips]
        ctx.patch(live, spec=replace(spec, ips=(*spec.ips, *new)))
        supply.unrecorded = []
        keep(state, ctx)
        return True
    # If anything else has been edited, the watch will bring a pass that validates it.
    if len(set(spec.ips)) >= spec.desired_ips or replace(spec, ips=pool.spec.ips) != pool.spec:
        return False
    trial = {"spec": {"ips": [*spec.ips, _STAND_IN]}}
    ctx.client().patch(FloatingIPPool, name, trial, dry_run=True)
    ip = calls.make("CreateIP", calls.provider.create_ip, spec.region)
    ctx.log.info("bought a floating IP", ip=ip, provider=calls.name)
    supply.unrecorded.append(ip)
    keep(state, ctx)
    with ctx.outside():  # stores the record before anything else can fail
        return True
