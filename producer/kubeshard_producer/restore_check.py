"""Notices that a cluster's etcd was restored from a backup that is older than a checkpoint.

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
    """Whether the server's current resourceVersion is lower than the checkpoint.

    Any list returns that version. A list of one name in one namespace costs etcd a single read, and
    the name need not exist. Pass the watch's own `namespace` and `name` if it has them, since RBAC
    may allow no others.
    """
    query = urlencode({"limit": 1, "fieldSelector": f"metadata.name={name or 'kubeshard'}"})
    path = f"{api_resource.collection(namespace or 'default')}?{query}"
    try:
        body = cluster.request("GET", path, accept=metadata_only("List"))
    except ApiError as error:
        if error.code != 400:  # an aggregated API need not support field selectors
            raise
        return False
    current = msgspec.json.decode(body, type=Page).metadata.resource_version
    # An aggregated API may have versions that are not numbers, and those cannot be compared.
    return current.isdecimal() and checkpoint.isdecimal() and int(current) < int(checkpoint)
