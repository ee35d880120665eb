"""Which address goes to which node, and when."""

import math

from kubeshard_workers.controllers.flipop.pool_state import NO_MATCH, UNASSIGNED, Address, PoolState


def plan(state: PoolState, cool_off: float, now: float) -> list[tuple[str, str]]:
    """The assignments to make now, in order, each as an address and a node's provider id."""
    if now < state.assigned_at + cool_off:
        return []
    free = [(ip, each) for ip, each in _free(state).items() if each.assign_at <= now]
    # Unattached addresses are assigned first. An address on a disabled node is left there for
    # longer, because that node may recover.
    free.sort(key=lambda it: (1, it[1].freed) if it[1].state == NO_MATCH else (0, -it[1].freed))
    waiting = [item for item in state.waiting().items() if item[1].assign_at <= now] if free else []
    # Nodes whose assignments failed go last. A node that cannot take an address, such as a locked
    # one, must not keep it from the others.
    waiting.sort(key=lambda it: (it[1].failures, not it[1].lost_its_ip, it[1].queued, it[1].name))
    return [(ip, target) for (ip, _), (target, _) in zip(free, waiting, strict=False)]


def next_assignment_at(state: PoolState, cool_off: float) -> float:
    """The time at which `plan` will next return an assignment, if nothing else changes."""
    return max(
        state.assigned_at + cool_off,
        min((each.assign_at for each in _free(state).values()), default=math.inf),
        min((each.assign_at for each in state.waiting().values()), default=math.inf),
    )


def _free(state: PoolState) -> dict[str, Address]:
    """The addresses that may be assigned.

    There are none until every address has been checked with the provider, because a node that seems
    to be waiting may already have an unchecked one.
    """
    if not all(each.seen for each in state.addresses.values()):
        return {}
    return {
        ip: each for ip, each in state.addresses.items() if each.state in (UNASSIGNED, NO_MATCH)
    }
