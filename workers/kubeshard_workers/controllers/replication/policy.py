"""The operator's allow-list: `[cluster:]resource[.group][@namespace][=metadata|full]`, ..."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from kubeshard import Permit, SetupError

SECRETS = "secrets"

_ENTRY = re.compile(
    r"(?:(.+):)?(\*|[a-z][-a-z0-9.]*)(?:@([a-z0-9](?:[-a-z0-9]*[a-z0-9])?))?(?:=(metadata|full))?"
)
_NEVER = ("cachedobjects.kubeshard.dev", "clustercachedresources.cache.kcp.io")
_ONLY_BY_NAME = (SECRETS, "events", "events.events.k8s.io", "leases.coordination.k8s.io")


class _Entry(NamedTuple):
    clusters: str
    resource: str
    namespace: str
    secret_mode: str


class Allowance(NamedTuple):
    namespaces: tuple[str, ...]
    """Empty means all."""
    secret_values: bool


class Policy:
    def __init__(self, text: str) -> None:
        self._entries = [_parse(each) for each in map(str.strip, text.split(",")) if each]

    def allowance(self, cluster: str, resource: str) -> Allowance | None:
        entries = [
            each
            for each in self._entries
            if (each.clusters in ("", cluster) or fnmatchcase(cluster, each.clusters))
            and (
                each.resource == resource
                or (each.resource == "*" and resource not in _ONLY_BY_NAME)
            )
        ]
        if not entries or resource in _NEVER:
            return None
        namespaces = {each.namespace for each in entries}
        return Allowance(
            () if "" in namespaces else tuple(sorted(namespaces)),
            all(each.secret_mode == "full" for each in entries),  # if entries disagree, no values
        )

    def permits(self) -> Iterator[Permit]:
        for resource in dict.fromkeys(each.resource for each in self._entries):
            places = {each.namespace for each in self._entries if each.resource in (resource, "*")}
            namespace = places.pop() if len(places) == 1 else ""
            yield Permit(
                "*.*" if resource == "*" else resource, "get list watch", namespace=namespace
            )


def _parse(text: str) -> _Entry:
    if not (found := _ENTRY.fullmatch(text)):
        raise SetupError(
            f"KUBESHARD_PUBLISH has {text!r}: write entries such as configmaps, deployments.apps "
            "or prod-*:services@shop"
        )
    entry = _Entry(*found.groups(""))
    if (entry.resource == SECRETS) != bool(entry.secret_mode):
        raise SetupError(
            f"KUBESHARD_PUBLISH has {text!r}: secrets, and nothing else, take =metadata or =full"
        )
    return entry
