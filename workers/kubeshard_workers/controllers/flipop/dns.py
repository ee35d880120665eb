"""Keeps one name's A records equal to a set of addresses, for pools and record sets alike."""

import math
from collections.abc import Iterable
from ipaddress import IPv4Address

import msgspec

from kubeshard import Context
from kubeshard.providers import Postponed, ProviderError
from kubeshard_workers.controllers.flipop.calls import Calls
from kubeshard_workers.controllers.flipop.views import Target

DNS_FAILED = "Failed to update DNS: "

_RECHECK = 1800
# Each change is a request, and more than this would use up the part of the rate limit that is
# reserved for failovers.
_MOST_URGENT_CHANGES = 20


def is_ipv4(text: str) -> bool:
    try:
        IPv4Address(text)
    except ValueError:
        return False
    return True


class Publisher(msgspec.Struct):
    """The addresses that a DNS name should have, and when its records are next written."""

    target: Target | None = None
    ips: list[str] = []
    due: float = math.inf
    attempts: int = 0
    error: str = ""
    is_written: bool = False
    is_urgent: bool = False
    """True for a failover: a small change that removes addresses from records written earlier."""

    def want(self, target: Target, ips: Iterable[str]) -> None:
        wanted = sorted(set(ips))
        if (target, wanted) != (self.target, self.ips):
            before = set(self.ips)
            withdraws = self.is_urgent or (self.is_written and not before.issubset(wanted))
            is_small = len(before.symmetric_difference(wanted)) <= _MOST_URGENT_CHANGES
            self.is_urgent = withdraws and is_small and target == self.target
            self.target, self.ips, self.due, self.is_written = target, wanted, 0, False

    def doubt(self) -> None:
        """Schedules a write at once, because something else may have changed the records."""
        self.due = 0

    def write(self, calls: Calls, ctx: Context) -> None:
        assert self.target
        target, ensure = self.target, calls.provider.ensure_dns_a_record_set
        arguments = target.zone, target.record_name, self.ips, target.ttl
        try:
            calls.make("EnsureDNSARecordSet", ensure, *arguments, urgent=self.is_urgent)
        except Postponed as delay:
            self.due = ctx.now() + delay.retry_after
        except ProviderError as error:
            self.due, self.error = ctx.now() + error.wait(self.attempts), f"{DNS_FAILED}{error}"
            self.attempts += 1
        else:
            self.is_written, self.is_urgent = True, False
            self.due, self.attempts, self.error = ctx.now() + _RECHECK, 0, ""
