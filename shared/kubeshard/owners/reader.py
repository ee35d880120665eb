"""Reads from the API server what an owner lookup needs to know about each object in a chain."""

from typing import NamedTuple

import msgspec

from kubeshard.errors import ApiError
from kubeshard.kube.cluster import JSON, Cluster, metadata_only
from kubeshard.owners.keys import OwnedMetadata, OwnerKey

WELL_KNOWN = {
    "CronJob": "batch/v1",
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "ReplicaSet": "apps/v1",
    "ReplicationController": "v1",
    "StatefulSet": "apps/v1",
}
SCALE, METADATA = "scale", "metadata"
UNSET_REPLICAS = 500
TIMEOUT = 10


class Reply(NamedTuple):
    """A reply that may be cached. Its code is 200, 403, 404 or UNSET_REPLICAS.

    UNSET_REPLICAS is the 500 that `scale` returns for an object whose replicas field is not set.
    """

    code: int
    uid: str = ""
    parent: OwnerKey | None = None


class _Object(msgspec.Struct):
    metadata: OwnedMetadata


def ask(cluster: Cluster, what: str, path: str) -> Reply:
    """Reads the SCALE or METADATA of the object at `path`. Raises if the failure is temporary."""
    try:
        if what == SCALE:
            body = cluster.request("GET", f"{path}/scale", accept=JSON, timeout=TIMEOUT)
        else:
            body = cluster.request("GET", path, accept=metadata_only(), timeout=TIMEOUT)
    except ApiError as error:
        unset = (
            error.code == 500
            and "spec replicas field" in str(error)
            and "does not exist" in str(error)
        )
        if unset or error.code == 403 or error.reason in ("NotFound", "NotServed"):
            return Reply(error.code)
        raise
    metadata = msgspec.json.decode(body, type=_Object).metadata
    return Reply(200, metadata.uid, metadata.parent)


class Reader:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def well_known(self, key: OwnerKey) -> Reply:
        api_resource = self.cluster.discovery.find(WELL_KNOWN[key.kind], key.kind)
        return ask(self.cluster, METADATA, api_resource.item(key.full_name))

    def other(self, what: str, path: str, uid: str) -> Reply:
        """Reads the SCALE or METADATA of an object whose kind is not well-known.

        `uid` is the UID that the caller expects, if any. A subclass that caches must ask again
        before it returns a reply with another UID, since that reply may be about a deleted object.
        """
        return ask(self.cluster, what, path)
