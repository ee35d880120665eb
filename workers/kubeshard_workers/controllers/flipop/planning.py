"""Which address goes to which node, and when."""

import math

from kubeshard_workers.controllers.flipop.pool_state import NO_MATCH, UNASSIGNED, Address, PoolState


def plan(state: PoolState, cool_off: float, now: float) -> list[tuple[str, str]]:
    """The addresses that may move now, each with a provider id, in order."""
    if now < state.assigned_at + cool_off:
        return []
    free = [(ip, each) for ip, each in _free(state).items() if each.assign_at <= now]
    # An idle machine may recover, so what is attached to nothing goes first.
    free.sort(key=lambda it: (1, it[1].freed) if it[1].state == NO_MATCH else (0, -it[1].freed))
    waiting = [item for item in state.waiting().items() if item[1].assign_at <= now] if free else []
    # A node that cannot take an address, such as a locked one, must not keep it from the others.
    waiting.sort(key=lambda it: (it[1].failures, not it[1].lost_its_ip, it[1].queued, it[1].name))
    return [(ip, target) for (ip, _), (target, _) in zip(free, waiting, strict=False)]


def next_assignment_at(state: PoolState, cool_off: float) -> float:
    """When `plan` will next have something, if nothing else changes."""
    return max(
        state.assigned_at + cool_off,
        min((each.assign_at for each in _free(state).values()), default=math.inf),
        min((each.assign_at for each in state.waiting().values()), default=math.inf),
    )


def _free(state: PoolState) -> dict[str, Address]:
    """None while one is unknown, since a node that seems to wait may hold that."""
    if not all(each.seen for each in state.addresses.values()):
        return {}
    return {
        ip: each for ip, each in state.addresses.items() if each.state in (UNASSIGNED, NO_MATCH)
    }
