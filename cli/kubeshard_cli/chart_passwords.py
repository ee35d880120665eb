"""Run by the chart's Job: generates the passwords that a render without a cluster has left out."""

import json
import secrets
import sys

from kubeshard.kube.cluster import MERGE_PATCH, Cluster
from kubeshard.kube.kubeconfig import own_cluster


def fill_in(cluster: Cluster, namespace: str, formats: dict[str, dict[str, str]]) -> None:
    """`formats` gives the keys of each Secret, with `%s` where its password belongs."""
    for name, keys in formats.items():
        path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        stored = json.loads(cluster.request("GET", path))
        if "password" not in stored.get("data", {}):
            password = secrets.token_hex(16)
            patch = {
                # With the version, a second Job cannot replace a password that pods have read.
                "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
                "stringData": {key: text % password for key, text in keys.items()},
            }
            cluster.request("PATCH", path, patch, content_type=MERGE_PATCH)


if __name__ == "__main__":
    fill_in(own_cluster(), sys.argv[1], json.loads(sys.argv[2]))
