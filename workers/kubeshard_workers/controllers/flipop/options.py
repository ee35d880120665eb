"""The operator's settings, which bound what a namespace's users may ask for."""

from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from kubeshard import Fields, SetupError, read_settings
from kubeshard.providers import fqdn_of


class Options(Fields):
    max_desired_ips: Annotated[int, Meta(ge=0)] = 20
    """A pool whose `desiredIPs` is higher than this buys no addresses."""
    max_pool_ips: Annotated[int, Meta(ge=1)] = 256
    """A pool that lists more addresses is refused. Checking each costs twelve requests an hour."""
    dns_zones: str = ""
    """Which namespaces may use which zones, as in `ingress=example.com,team-*=dev.example.com`."""
    validate_specs: bool = False
    """Whether a webhook refuses a bad spec when it is applied."""


def _grants(text: str) -> list[tuple[str, str, str]]:
    """Parses `dns_zones` into glob patterns for a cluster, a namespace and a zone."""
    grants = []
    for entry in filter(None, map(str.strip, text.split(","))):
        who, _, zone = (part.strip() for part in entry.rpartition("="))
        if not (who and zone):
            raise SetupError(
                f"KUBESHARD_DNS_ZONES has {entry!r}: "
                "write NAMESPACE=ZONE or CLUSTER/NAMESPACE=ZONE, separated by commas"
            )
        cluster, _, namespace = who.rpartition("/")
        grants.append((cluster or "*", namespace, fqdn_of(zone, "@")))
    return grants


OPTIONS = read_settings(Options)
_GRANTS = _grants(OPTIONS.dns_zones)


def may_use_zone(cluster: str | None, namespace: str, zone: str) -> bool:
    """With no cluster, whether a namespace of this name may use the zone in some cluster."""
    return not _GRANTS or any(
        (cluster is None or fnmatchcase(cluster, clusters))
        and fnmatchcase(namespace, namespaces)
        and fnmatchcase(fqdn_of(zone, "@"), zones)
        for clusters, namespaces, zones in _GRANTS
    )
