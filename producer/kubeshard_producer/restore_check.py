"""Asks a server which resourceVersion it has reached, to notice a restore of etcd from a backup.

The server accepts a watch from a version that it has not reached yet, and only stays silent.
"""

from urllib.parse import urlencode

import msgspec

from kubeshard.errors import ApiError
from kubeshard.kube.cluster import Cluster, Page, metadata_only
from kubeshard.kube.discovery import APIResource


def server_is_behind(
    cluster: Cluster, api_resource: APIResource, namespace: str, name: str, checkpoint: str
) -> bool:
    """Whether the server's current resourceVersion is lower than the checkpoint."""
    selector = f"metadata.name={name}" if name else ""
    current = server_version(cluster, api_resource, namespace, selector, {})
    # An aggregated API may have versions that are not numbers, and those cannot be compared.
    return current.isdecimal() and checkpoint.isdecimal() and int(current) < int(checkpoint)


def server_version(
    cluster: Cluster,
    api_resource: APIResource,
    namespace: str,
    field_selector: str,
    freshness: dict[str, str],
) -> str:
    """The version of a list with the parameters in `freshness`, or "" if the server does not say.

    A list of one name in one namespace costs etcd a single read, and the name need not exist. Pass
    the watch's own `namespace` and `field_selector` if it has them, since RBAC may allow no others.
    """
    query = {"limit": 1, "fieldSelector": field_selector or "metadata.name=kubeshard", **freshness}
    path = f"{api_resource.collection(namespace or 'default')}?{urlencode(query)}"
    try:
        body = cluster.request("GET", path, accept=metadata_only("List"))
    except ApiError as error:
        if error.code != 400:  # an aggregated API need not support field selectors
            raise
        return ""
    return msgspec.json.decode(body, type=Page).metadata.resource_version
