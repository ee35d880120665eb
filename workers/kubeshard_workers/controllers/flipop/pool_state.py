"""The state of a pool's addresses and nodes, and how each observation changes it. No I/O."""

import math
from collections.abc import Collection, Mapping, Sequence

import msgspec

from kubeshard.providers import AssignmentFailed, InProgress, NotFound, Postponed, ProviderError
from kubeshard_workers.controllers.flipop.calls import Tallies
from kubeshard_workers.controllers.flipop.claims import Claims
from kubeshard_workers.controllers.flipop.dns import Publisher
from kubeshard_workers.controllers.flipop.views import AddressStatus

UNASSIGNED, NO_MATCH, IN_PROGRESS, ACTIVE, ERROR = (
    "unassigned",
    "no-match",
    "in-progress",
    "active",
    "error",
)
READ_FAILED = "retrieving IPs current provider ID: "

_RECHECK_GOOD, _RECHECK_MOVED, _RECHECK_IDLE = 300, 1, 60


class Address(msgspec.Struct):
    state: str = ""
    holder: str = ""
    error: str = ""
    published: bool = False
    seen: bool = False
    """The provider has been asked about it since this record began."""
    check_at: float = 0
    check_attempts: int = 0
    assign_at: float = 0
    assign_attempts: int = 0
    freed: int = 0
    """The value of `PoolState.events` when the address became free. It orders free addresses."""
    assignments: int = 0
    failures: int = 0


class Machine(msgspec.Struct, array_like=True):
    """An enabled node."""

    name: str
    queued: int
    lost_its_ip: bool = False
    assign_at: float = 0
    failures: int = 0


class Supply(msgspec.Struct):
    """The progress of buying addresses for a pool."""

    unsaved: str = ""
    """An address that has been bought, and is not in `spec.ips` yet."""
    unsaved_from: float = 0
    """The time at which `unsaved` was bought, which also identifies that purchase."""
    fruitless: float = 0
    """The time of a purchase that is known to have bought nothing."""
    generation: int = 0
    """The pool's generation when `due` was set. An edit may fix a failure, so it ends the wait."""
    due: float = 0
    attempts: int = 0
    error: str = ""


class PoolState(msgspec.Struct):
    uid: str
    provider: str
    addresses: dict[str, Address] = {}
    """The addresses that the pool uses and has claimed, in the order of the spec."""
    machines: dict[str, Machine] = {}
    """The enabled nodes, by provider id."""
    events: int = 0
    assigned_at: float = -math.inf
    supply: Supply = msgspec.field(default_factory=Supply)
    publisher: Publisher = msgspec.field(default_factory=Publisher)
    annotated: dict[str, tuple[str, float]] = {}
    """By node: the address in its annotation, and when that was written."""
    provider_memory: dict[str, str] = {}
    calls: Tallies = {}
    spare: list[str] = []
    desired: int = 0
    claims: Claims = msgspec.field(default_factory=Claims)

    def resume_from(self, stored: Mapping[str, AddressStatus], now: float) -> None:
        """Rebuilds the addresses' state from the pool's status, after the record was lost.

        Otherwise an active address would be removed from DNS if its first check failed.
        """
        for ip, status in stored.items():
            if status.state in (UNASSIGNED, NO_MATCH, IN_PROGRESS, ACTIVE, ERROR):
                unreadable = status.error.startswith(READ_FAILED) and bool(status.node_name)
                published = status.state == ACTIVE or unreadable
                self.addresses[ip] = Address(
                    status.state, status.provider_id, status.error, published
                )
            if status.node_name:
                self.annotated[status.node_name] = ip, 0
            if status.state == IN_PROGRESS:
                self.assigned_at = now

    def disown(self, ips: Collection[str]) -> None:
        """Forgets the node annotations that name these addresses, which the pool does not hold."""
        self.annotated = {node: each for node, each in self.annotated.items() if each[0] not in ips}

    def use(self, ips: Sequence[str]) -> None:
        before, self.addresses = self.addresses, {}
        for ip in ips:
            self.addresses[ip] = before.pop(ip, Address())
        for ip, dropped in before.items():
            self.provider_memory.pop(ip, None)
            self._change_holder(dropped, "")

    def enable(self, names: Mapping[str, str], now: float) -> None:
        """`names` gives the name of each enabled node by its provider id."""
        self.events += 1
        before, self.machines = self.machines, {}
        for provider_id, name in names.items():
            machine = self.machines[provider_id] = before.get(provider_id) or Machine(
                name, self.events
            )
            machine.name = name
        for address in self.addresses.values():
            if address.holder not in self.machines:
                if address.state == ERROR and address.holder in before:
                    address.check_at = 0  # it cannot be reassigned until a check succeeds
                address.published = False
                if address.state in (ACTIVE, IN_PROGRESS):
                    self._free(address, NO_MATCH)
                    address.check_at = now + _RECHECK_IDLE if address.seen else 0
            elif address.state == NO_MATCH:
                address.state = IN_PROGRESS
                address.check_at = now + _RECHECK_MOVED if address.seen else 0

    def checked(self, ip: str, answer: str | ProviderError, now: float) -> None:
        """Applies the provider's answer about which machine has `ip`. It overrides our state."""
        address = self.addresses[ip]
        if isinstance(answer, Postponed):
            address.check_at = now + answer.retry_after
            return
        address.seen = True
        if isinstance(answer, AssignmentFailed):
            self.assigned(ip, address.holder, answer, now)
        elif isinstance(answer, ProviderError):
            address.check_at = now + answer.wait(address.check_attempts)
            address.check_attempts += 1
            if not isinstance(answer, InProgress):
                address.state, address.error = ERROR, f"{READ_FAILED}{answer}"
            if isinstance(answer, NotFound):
                self._change_holder(address, "")
        else:
            self._change_holder(address, answer)
            address.error, address.check_attempts, address.check_at = "", 0, now + _RECHECK_GOOD
            address.published = answer in self.machines
            if address.published:
                address.state, address.assign_attempts = ACTIVE, 0
                self.machines[answer].failures = 0
            else:
                self._free(address, NO_MATCH if answer else UNASSIGNED)

    def assigned(self, ip: str, target: str, error: ProviderError | None, now: float) -> None:
        address, machine = self.addresses[ip], self.machines.get(target)
        if isinstance(error, Postponed):
            address.assign_at = now + error.retry_after
        elif error is None or isinstance(error, InProgress):
            address.state, address.holder, address.error = IN_PROGRESS, target, ""
            address.check_at, address.check_attempts = now + _RECHECK_MOVED, 0
            address.assignments += 1
            self.assigned_at = now
            if machine:
                machine.failures, machine.lost_its_ip = 0, False
        else:
            if address.holder == target:
                self._change_holder(address, "")
            address.state, address.error = ERROR, f"assigning IP to node: {error}"
            # The fault may lie with the node. If another node is waiting, retry soon, so that the
            # address goes to that one.
            has_other = any(
                not each.failures for each in self.waiting().values() if each is not machine
            )
            soon = ProviderError("", passing=True, retry_after=error.retry_after)
            wait = (soon if has_other else error).wait(address.assign_attempts)
            address.check_at = address.assign_at = now + wait
            address.assign_attempts += 1
            address.failures += 1
            if machine:
                machine.assign_at = now + error.wait(machine.failures)
                machine.failures += 1

    def waiting(self) -> dict[str, Machine]:
        holders = {address.holder for address in self.addresses.values()}
        return {key: machine for key, machine in self.machines.items() if key not in holders}

    def is_failing_over(self) -> bool:
        """True if an address is being moved, or needs moving while a node is waiting for one."""
        addresses = self.addresses.values()
        is_stranded = any(
            each.assign_attempts or (each.holder and each.holder not in self.machines)
            for each in addresses
        )
        is_moving = any(each.state == IN_PROGRESS for each in addresses)
        return is_moving or (is_stranded and bool(self.waiting()))

    def node_of(self, address: Address) -> str:
        return machine.name if (machine := self.machines.get(address.holder)) else ""

    def _free(self, address: Address, state: str) -> None:
        if address.state != state or not address.freed:
            self.events += 1
            address.state, address.freed = state, self.events

    def _change_holder(self, address: Address, holder: str) -> None:
        if holder != address.holder:
            if machine := self.machines.get(address.holder):
                machine.lost_its_ip = True
            address.holder, address.published = holder, False
