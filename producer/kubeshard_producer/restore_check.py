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
    """`namespace` and `name` are the watch's, if it has them, since its role may allow no others.

    Any list carries the server's present version. One for a single name in a single namespace
    costs etcd the read of one key, however many objects the kind has. The name need not exist.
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
    # Nor need its versions be numbers, and others have no order.
    return current.isdecimal() and checkpoint.isdecimal() and int(current) < int(checkpoint)
