"""The interfaces of providers, and how they are found.

A provider is created for each pass, by the function that its entry point names.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Protocol, runtime_checkable

from kubeshard.providers.errors import Postponed
from kubeshard.reconcile.context import Context

ENTRY_POINTS = "kubeshard.providers"

_LEFT_FOR_URGENT = 0.2
_WORTH_WAITING = 1


@runtime_checkable
class IPProvider(Protocol):
    """A service that has floating IPs.

    If it can list them, also implement `list_ips(region)`, which maps each address to the provider
    id of its machine, or to "". The pool uses it to find the address after a purchase that got no
    answer. Without it, a person has to look for that address.
    """

    name: str

    def ip_to_provider_id(self, ip: str) -> str:
        """The machine that has `ip`, written as in a node's `spec.providerID`, or ""."""

    def assign_ip(self, ip: str, provider_id: str) -> None:
        """Assigns `ip` to the machine, even if another has it. May raise `InProgress`."""

    def node_to_ip(self, provider_id: str) -> str:
        """The machine's floating IP, or ""."""

    def create_ip(self, region: str) -> str:
        """Buys an address. The HTTP client must not retry this, or it may buy a second one."""


@runtime_checkable
class DNSProvider(Protocol):
    """A service that hosts DNS records.

    If it can list them, also implement `list_dns_a_records(zone, record_name)`, which returns the
    addresses in the name's A records. Records that somebody else made are then left alone. Without
    it they cannot be told from ours, and are replaced.
    """

    name: str

    def ensure_dns_a_record_set(
        self, zone: str, record_name: str, ips: Sequence[str], ttl: int
    ) -> None:
        """Gives the name exactly these A records. A `ttl` of 0 means that any TTL will do."""

    def record_name_and_zone_to_fqdn(self, zone: str, record_name: str) -> str:
        """The record's full name, which must be the same for all its spellings. See `fqdn_of`."""


class Session:
    """What a provider is given for one pass: shared rate limits, a clock, and some memory."""

    def __init__(self, ctx: Context, memory: dict[str, str]) -> None:
        self._ctx = ctx
        self.memory = memory
        """Stored with the pool between passes, such as for pending actions. Redis may lose it."""
        self.urgent = True
        """True if the current call is part of a failover, and may use a limit's reserved part."""

    def now(self) -> float:
        """The time on the clock that all workers share. Use it for times kept in `memory`."""
        return self._ctx.now()

    @contextmanager
    def request(self, account: str, per: Mapping[float, int]) -> Iterator[None]:
        """Wrap each request in this, to count it against the account's rate limits.

        `per` maps a number of seconds to the most requests that all workers together may send in
        that time. Raises `Postponed` if a limit is used up, or if the pass is running out of time.
        """
        ctx, limit = self._ctx, self._ctx.limit(account, per)
        if ctx.time_left < ctx.time_limit / 3:
            raise Postponed(0)  # the next pass carries on, so that this one ends in time
        while wait := limit.take(0 if self.urgent else _LEFT_FOR_URGENT):
            # Sleep through a short wait. Postponing would cost more, because the next pass would
            # have to list the DNS records again.
            if wait > _WORTH_WAITING or ctx.time_left < wait:
                raise Postponed(wait)
            with ctx.outside():  # so that the wait holds up no other key
                time.sleep(wait)
        with self._ctx.outside():
            yield

    def pause(self, account: str, seconds: float) -> None:
        """Holds back every worker's requests, as the provider has asked."""
        self._ctx.limit(account, {}).pause(seconds)


def find_provider(name: str, session: Session) -> object | None:
    """Creates the provider. Returns None if none has that name, or if it has no credentials."""
    return _factory(name)(session) if name in _installed() else None


@cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


@cache
def _factory(name: str) -> Callable[[Session], object | None]:
    factory: Callable[[Session], object | None] = _installed()[name].load()
    return factory
