"""Publications, and the hub's copies of what they name."""

from kubeshard.errors import ApiError
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.objects import becomes

PUBLICATIONS = "/apis/cache.kcp.io/v1alpha1/clustercachedresources"
COPIES = "/apis/kubeshard.dev/v1alpha1"


def copies(hub, namespace=None):
    """By `cluster/name`."""
    query = f"?labelSelector=kubeshard.dev/source-namespace={namespace}" if namespace else ""
    return {
        "{cluster}/{name}".format(**copy["spec"]["source"]): copy
        for copy in hub.call("GET", f"{COPIES}/cachedobjects{query}")["items"]
    }


def path_of(copy):
    return "{}/namespaces/{namespace}/cachedobjects/{name}".format(COPIES, **copy["metadata"])


class Publication:
    def __init__(self, server, name, resource, **spec):
        self.server, self.path = server, f"{PUBLICATIONS}/{name}"
        plural, _, group = resource.partition(".")
        head = {"apiVersion": "cache.kcp.io/v1alpha1", "kind": "ClusterCachedResource"}
        body = {"metadata": {"name": name}, "spec": {"resource": plural, "group": group, **spec}}
        server.call("POST", PUBLICATIONS, head | body)

    def get(self):
        try:
            return self.server.call("GET", self.path)
        except ApiError as error:
            assert error.code == 404
            return None

    def edit(self, **fields):
        self.server.call("PATCH", self.path, fields)

    def failed_conditions(self):
        conditions = self.get().get("status", {}).get("conditions", [])
        return {each["type"]: each["reason"] for each in conditions if each["status"] == "False"}

    def expect(self, **failed_conditions):
        becomes(self.failed_conditions, failed_conditions)

    def expect_ready(self, local, cache=None):
        def state():
            status = self.get().get("status", {})
            return status.get("phase"), status.get("resourceCounts")

        becomes(state, ("Ready", {"local": local, "cache": local if cache is None else cache}))

    def delete(self):
        self.server.call("DELETE", self.path)
        wait_for(lambda: self.get() is None, "the publication to go")
