"""The checks that are made with the provider before taking a name or address that nobody holds."""

from collections.abc import Callable, Collection
from contextlib import suppress

from kubeshard.providers import ProviderError
from kubeshard_workers.controllers.flipop.calls import Calls
from kubeshard_workers.controllers.flipop.census import Census
from kubeshard_workers.controllers.flipop.claims import Refused, Rules
from kubeshard_workers.controllers.flipop.dns import DNS_FAILED
from kubeshard_workers.controllers.flipop.views import TAKE_OVER, Asset, Target


class NameRules(Rules):
    failing = DNS_FAILED

    def __init__(self, calls: Calls, target: Target, own: Callable[[], Collection[str]]) -> None:
        """`own` returns the resource's own addresses, or none if it has nothing to publish."""
        self._calls, self._target, self._own = calls, target, own

    def spellings(self, asset: Asset, census: Census) -> tuple[str, set[Asset]]:
        fqdn, same = self._calls.fqdn(self._target), {asset}
        spell = self._calls.provider.record_name_and_zone_to_fqdn
        for other in {other for each in census.others for other in each.wants}:
            if (other.provider, other.zone) == (asset.provider, asset.zone):
                with suppress(ProviderError):  # the other resource's name is outside the zone
                    same |= {other} if spell(self._target.zone, other.name) == fqdn else set()
        return fqdn, same

    def may_take(self, asset: Asset, census: Census, *, is_told_to: bool) -> bool:
        calls, target, own = self._calls, self._target, self._own()
        if not is_told_to and (read := getattr(calls.provider, "list_dns_a_records", None)):
            found = calls.make("ListDNSARecords", read, target.zone, target.record_name)
            if found and set(found).isdisjoint(own):
                name = calls.fqdn(target)
                raise Refused(
                    f"{name} is left alone, since none of its A records is an address of this "
                    f"resource. To replace them, annotate it with {TAKE_OVER}={name}"
                )
        # A resource that would publish nothing may have a mistyped selector. If it held the name,
        # it would delete whatever records somebody made there later.
        return bool(own)


class AddressRules(Rules):
    failing = ""

    def __init__(self, calls: Calls, machines: Collection[str]) -> None:
        """`machines` are the provider ids of the nodes that the pool selects."""
        self._calls, self._machines = calls, machines

    def spellings(self, asset: Asset, census: Census) -> tuple[str, set[Asset]]:
        return asset.name, {asset}

    def may_take(self, asset: Asset, census: Census, *, is_told_to: bool) -> bool:
        if census.unread and not is_told_to:
            calls, ip = self._calls, asset.name
            holder = calls.make("IPToProviderID", calls.provider.ip_to_provider_id, ip)
            if holder and holder not in self._machines:
                raise Refused(
                    f"{ip} is on {holder}, and may belong to a pool in cluster "
                    f"{min(census.unread)}, which cannot be read. To move it all the same, "
                    f"annotate this pool with {TAKE_OVER}={ip}"
                )
        return True
