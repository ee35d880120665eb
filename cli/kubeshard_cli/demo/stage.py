"""The demo's two clusters, with everything running on them."""

from importlib.resources import files
from typing import Any

from kubeshard.runtime.loading import crds_of
from kubeshard_cli.demo import label_nodes
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_listening

NAMESPACE = "demo"
NODES = ("ingress-a", "ingress-b")

_CONTROLLERS = ("podgroup", "elasticquota", "kubecluster", "replication", label_nodes.__name__)
_EXAMPLES = ("namespace.yaml", "podgroup.yaml", "elasticquota.yaml", "slurm.yaml")

Manifest = dict[str, Any]


class Stage:
    """`central` runs the workloads and is also the hub; `edge` has the ingress nodes."""

    def __init__(self, sandbox: Sandbox, *, redis_cluster: bool) -> None:
        self.central, self.edge = servers = (
            sandbox.api_server("central"),
            sandbox.api_server("edge"),
        )
        for server in servers:
            server.install_crds(crds_of(_CONTROLLERS))
        self.redis_url = url = sandbox.redis_cluster().url if redis_cluster else sandbox.redis().url
        port = reserved_port()
        self.children = [
            sandbox.kubeshard(
                role,
                controllers=_CONTROLLERS,
                kubeconfig=f"{self.central.kubeconfig}:{self.edge.kubeconfig}",
                contexts="*",
                hub=self.central.name,
                publish="configmaps",
                slurm_init_image="none",
                redis_url=url,
                dashboard_port=port,
            )
            for role in ("producer", "worker", "worker", "dashboard")
        ]
        for server, names in ((self.central, _EXAMPLES), (self.edge, ())):
            texts = [
                (files(__package__) / name).read_text() for name in (*names, "publication.yaml")
            ]
            server.kubectl("apply", "--filename=-", stdin="---\n".join(texts))
        for name in NODES:
            metadata = {"name": name, "labels": {"example.com/pool": "ingress"}}
            node = {"metadata": metadata, "spec": {"providerID": f"demo://{name}"}}
            self.edge.call("POST", "/api/v1/nodes", node)
            self.set_node_ready(name, "True")
        wait_until_listening(self.children[-1], "the dashboard", port)
        self.dashboard = f"http://127.0.0.1:{port}/"

    def set_node_ready(self, name: str, status: str) -> None:
        conditions = [{"type": "Ready", "status": status}]
        self.edge.call(
            "PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": conditions}}
        )

    def set_phase(self, phase: str, *pods: str) -> None:
        for pod in pods:
            self.central.set_pod_phase(NAMESPACE, pod, phase)

    def release_at_the_edge(self, version: str) -> None:
        path = "/api/v1/namespaces/default/configmaps/release"
        self.edge.call("PATCH", path, {"data": {"version": version}})

    def read(self, plural: str) -> list[tuple[str, Manifest, Manifest]]:
        """The name, spec and status of each object in the demo's namespace."""
        group = "kubecluster.org" if plural == "kubeclusters" else "scheduling.x-k8s.io"
        path = f"/apis/{group}/v1alpha1/namespaces/{NAMESPACE}/{plural}"
        return [
            (item["metadata"]["name"], item.get("spec", {}), item.get("status", {}))
            for item in self.central.call("GET", path)["items"]
        ]

    def serving(self) -> list[str]:
        labelled = self.edge.call("GET", f"/api/v1/nodes?labelSelector={label_nodes.LABEL}")
        return [node["metadata"]["name"] for node in labelled["items"]]

    def releases(self) -> dict[str, str]:
        """By cluster, the version that the hub's copy shows."""
        copies = self.central.call("GET", "/apis/kubeshard.dev/v1alpha1/cachedobjects")["items"]
        return {
            copy["spec"]["source"]["cluster"]: copy["spec"]["object"]
            .get("data", {})
            .get("version", "")
            for copy in copies
            if copy["spec"]["source"]["name"] == "release"
        }


def state_of(status: Manifest) -> str:
    return str(status["conditions"][-1]["type"]) if status.get("conditions") else ""
