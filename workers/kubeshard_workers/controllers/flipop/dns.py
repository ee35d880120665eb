"""Keeps one name's A records equal to a set of addresses, for pools and record sets alike."""

import math
import re
import time
from collections.abc import Iterable
from ipaddress import IPv4Address

import msgspec

from kubeshard.providers import Postponed, ProviderError
from kubeshard_workers.controllers.flipop.calls import Calls, Invalid
from kubeshard_workers.controllers.flipop.views import Target

INVALID = "invalid dnsRecordSet specification"

_ZONE = re.compile(r"[\w-]+(\.[\w-]+)*\.?")
_LONGEST_NAME = 253
_RECHECK = 1800


def check_target(target: Target) -> None:
    zone, name = target.zone, target.record_name
    if not (zone and name):
        raise Invalid(INVALID)
    if len(zone) > _LONGEST_NAME or not _ZONE.fullmatch(zone):
        raise Invalid(f"{INVALID}: {zone[:70]!r} is neither a domain nor a zone's id")
    if len(name) > _LONGEST_NAME or " " in name or not name.isprintable():
        raise Invalid(f"{INVALID}: {name[:70]!r} cannot name a record")
    if target.ttl < 0:
        raise Invalid(f"{INVALID}: the ttl is negative")


def is_ipv4(text: str) -> bool:
    try:
        IPv4Address(text)
    except ValueError:
        return False
    return True


class Publisher(msgspec.Struct):
    target: Target | None = None
    ips: list[str] = []
    due: float = math.inf
    attempts: int = 0
    error: str = ""
    is_written: bool = False

    def want(self, target: Target, ips: Iterable[str]) -> None:
        wanted = sorted(set(ips))
        if (target, wanted) != (self.target, self.ips):
            self.target, self.ips, self.due, self.is_written = target, wanted, 0, False

    def doubt(self) -> None:
        """The records may have changed behind our back."""
        self.due = 0

    @property
    def is_due(self) -> bool:
        return self.due <= time.time()

    def write(self, calls: Calls) -> None:
        assert self.target
        target, ensure = self.target, calls.provider.ensure_dns_a_record_set
        try:
            calls.make(
                "EnsureDNSARecordSet", ensure, target.zone, target.record_name, self.ips, target.ttl
            )
        except Postponed as delay:
            self.due = time.time() + delay.retry_after
        except ProviderError as error:
            self.due, self.error = (
                time.time() + error.wait(self.attempts),
                f"Failed to update DNS: {error}",
            )
            self.attempts += 1
        else:
            self.is_written = True
            self.due, self.attempts, self.error = time.time() + _RECHECK, 0, ""
