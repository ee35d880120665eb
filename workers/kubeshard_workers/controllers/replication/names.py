"""Names and labels in the hub. Each name has a readable part, and a hash that makes it unique."""

import re
from functools import lru_cache
from hashlib import sha256

API = "kubeshard.dev/v1alpha1"
INSTALLATION = "kubeshard.dev/installation"
PUBLICATION = "kubeshard.dev/publication-uid"
RESOURCE = "kubeshard.dev/resource"
SOURCE_NAMESPACE = "kubeshard.dev/source-namespace"
SOURCE_UID = "kubeshard.dev/source-uid"
IDENTITY = "kubeshard.dev/identity-hash"
ORIGINAL_VERSION = "cache.kcp.io/original-resource-version"
ORIGINAL_UID = "cache.kcp.io/original-resource-UID"
ORIGINAL_API = "cache.kcp.io/original-api-version"

DEFAULT_INSTALLATION = "default"


@lru_cache(maxsize=1024)
def hub_namespace(cluster: str) -> str:
    return f"cache-{_slug(cluster, 40)}-{_hash(10, cluster)}"


def copy_name(group: str, resource: str, namespace: str, name: str) -> str:
    slug = _slug(f"{resource}-{namespace}-{name}", 120)
    return f"{slug}-{_hash(32, group, resource, namespace, name)}"


def resource_label(group: str, resource: str) -> str:
    return _hash(32, group, resource)


def resource_key(group: str, resource: str) -> str:
    """The planner's key, such as `deployments.apps`. The copier's keys add `/<full name>`."""
    return f"{resource}.{group}" if group else resource


def _hash(digits: int, *parts: str) -> str:
    return sha256("\0".join(parts).encode()).hexdigest()[:digits]


def _slug(text: str, longest: int) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:longest].strip("-") or "x"
