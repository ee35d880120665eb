"""A provider is made for each pass, by the function that its entry point names."""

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
    """If the service can list addresses, add `list_ips(region)`, which maps each to its holder.

    A purchase that got no answer is then looked for. Without it, a person has to look.
    """

    name: str

    def ip_to_provider_id(self, ip: str) -> str:
        """The holder as in a node's `spec.providerID`, or "" if there is none."""

    def assign_ip(self, ip: str, provider_id: str) -> None:
        """Moves it even if it is attached. May raise `InProgress`."""

    def node_to_ip(self, provider_id: str) -> str:
        """The machine's floating IP, or ""."""

    def create_ip(self, region: str) -> str:
        """It must never be sent twice by a retrying HTTP client."""


@runtime_checkable
class DNSProvider(Protocol):
    """If the service can be read, add `list_dns_a_records(zone, record_name)`: their addresses.

    Records that somebody else made are then left alone. Without it, they cannot be told from ours.
    """

    name: str

    def ensure_dns_a_record_set(
        self, zone: str, record_name: str, ips: Sequence[str], ttl: int
    ) -> None:
        """Afterwards the name has exactly these A records. A `ttl` of 0 asks for none."""

    def record_name_and_zone_to_fqdn(self, zone: str, record_name: str) -> str:
        """The same text for every spelling of one name, as `fqdn_of` gives."""


class Session:
    def __init__(self, ctx: Context, memory: dict[str, str]) -> None:
        self._ctx = ctx
        self.memory = memory
        """Kept with a pool between passes, for such things as pending actions. It can be lost."""
        self.urgent = True
        """False unless the call is part of a failover, for which some of each limit is kept."""

    def now(self) -> float:
        """The time that all workers share, for what is kept in `memory`."""
        return self._ctx.now()

    @contextmanager
    def request(self, account: str, per: Mapping[float, int]) -> Iterator[None]:
        """Goes around each request. Raises `Postponed` if all workers together have used `per`."""
        ctx, limit = self._ctx, self._ctx.limit(account, per)
        if ctx.time_left < ctx.time_limit / 3:
            raise Postponed(0)  # the next pass carries on, so that this one ends in time
        while wait := limit.take(0 if self.urgent else _LEFT_FOR_URGENT):
            # A short wait is sat out. A new pass would have to list a record set all over again.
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
    """None if none has that name, or if it has no credentials."""
    return _factory(name)(session) if name in _installed() else None


@cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


@cache
def _factory(name: str) -> Callable[[Session], object | None]:
    factory: Callable[[Session], object | None] = _installed()[name].load()
    return factory
