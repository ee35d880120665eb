"""Creates and reads test objects in a namespace of their own."""

from uuid import uuid4

from kubeshard.errors import ApiError, KubeshardError
from kubeshard_cli.sandbox.waiting import wait_for

LABEL = "scheduling.x-k8s.io/pod-group"
KINDS = {
    "pods": ("v1", "Pod"),
    "events": ("v1", "Event"),
    "secrets": ("v1", "Secret"),
    "services": ("v1", "Service"),
    "configmaps": ("v1", "ConfigMap"),
    "resourcequotas": ("v1", "ResourceQuota"),
    "kubeclusters": ("kubecluster.org/v1alpha1", "KubeCluster"),
    "podgroups": ("scheduling.x-k8s.io/v1alpha1", "PodGroup"),
    "elasticquotas": ("scheduling.x-k8s.io/v1alpha1", "ElasticQuota"),
    "floatingippools": ("flipop.digitalocean.com/v1alpha1", "FloatingIPPool"),
    "nodednsrecordsets": ("flipop.digitalocean.com/v1alpha1", "NodeDNSRecordSet"),
    "widgets": ("test.kubeshard.dev/v1", "Widget"),
}
WIDGET_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.test.kubeshard.dev}
spec:
  group: test.kubeshard.dev
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def container(name="main", *, sidecar=False, **requests):
    extra = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "image": "none", "resources": {"requests": requests}, **extra}


def becomes(read, expected, timeout=30):
    """Waits until `read()` gives `expected`, and otherwise fails showing what it gives."""
    try:
        wait_for(lambda: read() == expected, "", timeout)
    except KubeshardError:
        assert read() == expected


def _clearing_order(plural):
    return plural != "kubeclusters", KINDS[plural][0] == "v1"


class Namespace:
    def __init__(self, server, name=None):
        self.server = server
        self.name = name or f"test-{uuid4().hex[:8]}"
        server.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Whatever a controller acts on goes before what it makes.
        for plural in sorted(KINDS.keys() - {"events"}, key=_clearing_order):
            try:
                self.server.call("DELETE", self.path(plural), {"gracePeriodSeconds": 0})
            except ApiError as error:
                if error.code != 404:  # this server lacks the CRD
                    raise

    def path(self, plural, *rest):
        api = KINDS[plural][0]
        root = "/api/v1" if api == "v1" else f"/apis/{api}"
        return "/".join([root, "namespaces", self.name, plural, *rest])

    def create(self, plural, name, metadata=None, **fields):
        api, kind = KINDS[plural]
        body = {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})}}
        return self.server.call("POST", self.path(plural), body | fields)

    def get(self, plural, name):
        return self.server.call("GET", self.path(plural, name))

    def items(self, plural):
        return self.server.call("GET", self.path(plural))["items"]

    def patch(self, plural, name, **fields):
        return self.server.call("PATCH", self.path(plural, name), fields)

    def set_status(self, plural, name, **status):
        return self.server.call("PATCH", self.path(plural, name, "status"), {"status": status})

    def delete(self, plural, *names):
        for name in names:
            self.server.call("DELETE", self.path(plural, name))

    def status(self, plural, name):
        return self.get(plural, name).get("status", {})

    def group(self, name, min_member):
        return self.create("podgroups", name, spec={"minMember": min_member})

    def widget(self, name, **spec):
        return self.create("widgets", name, spec=spec)

    def pod(self, name, group=None, phase=None, owners=(), metadata=None, **spec):
        references = [
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": str(uuid4())}
            for owner in owners
        ]
        labels = {} if group is None else {LABEL: group}
        metadata = {"labels": labels, "ownerReferences": references, **(metadata or {})}
        self.create("pods", name, metadata, spec={"containers": [container()], **spec})
        if phase:
            self.set_status("pods", name, phase=phase)

    def members(self, group, *phases):
        for index, phase in enumerate(phases):
            self.pod(f"{group}-{index}", group, phase)

    def expect_group(self, name, phase, **rest):
        becomes(lambda: self.status("podgroups", name), {"phase": phase, **rest})

    def expect_used(self, name, used):
        becomes(lambda: self.status("elasticquotas", name).get("used"), used)

    def expect_widget(self, name, **status):
        becomes(lambda: self.status("widgets", name), status)
