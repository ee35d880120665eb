"""A Kubernetes cluster of one real node. It runs in the namespaces that `__main__` has made."""

import json
import os
from ipaddress import ip_network
from typing import NamedTuple

from kubeshard.errors import SetupError
from kubeshard_cli.sandbox.api_server import ADMIN, ApiServer
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for, wait_until_serving
from tests.node.dns import ClusterDns
from tests.node.images import IDLE, finished_images
from tests.node.tools import sh


class Network(NamedTuple):
    pods: str
    services: str
    forwarding: str
    """The kernel's switch for routing. Each network namespace has its own."""

    @property
    def node(self):
        return str(ip_network(self.pods)[1])


NETWORKS = {
    "ipv4": Network("10.244.0.0/24", "10.96.0.0/16", "/proc/sys/net/ipv4/ip_forward"),
    "ipv6": Network("fd44::/64", "fd96::/112", "/proc/sys/net/ipv6/conf/all/forwarding"),
}
_BRIDGE = "cni0"
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}"}}
"""


class _ApiServer(ApiServer):
    """The sandbox's, on the node's address, and with the admission plugins that pods need."""

    def __init__(self, folder, etcd, network):
        self._host = f"[{network.node}]" if ":" in network.node else network.node
        flags = [
            f"--bind-address={network.node}",
            f"--advertise-address={network.node}",
            f"--service-cluster-ip-range={network.services}",
            "--endpoint-reconciler-type=lease",
            "--kubelet-preferred-address-types=InternalIP",
        ]
        super().__init__("node", folder, etcd, flags)

    def start(self):
        self._command = [each for each in self._command if "--disable-admission" not in str(each)]
        super().start()

    def config(self, user=ADMIN):
        config = super().config(user)
        config["clusters"][0]["cluster"]["server"] = f"https://{self._host}:{self.port}"
        return config


class Node(Sandbox):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def __enter__(self):
        if os.getpid() != 1 or sh("ip -oneline address"):
            raise SetupError("a node needs namespaces of its own: start it with make test-node")
        super().__enter__()
        self._make_bridge()
        self._shield_kernel_settings()
        self._start_containerd()
        self.server = _ApiServer(self._subfolder("cluster"), self.etcd.url, self.network)
        self.callback(self.server.stop)
        self._start_control_plane()
        self._kubelet = self._start_kubelet()
        self.enter_context(ClusterDns(self, self.server, self.network.node))
        wait_until_serving(self._kubelet, "the kubelet", self._check_ready)
        return self

    def restart_kubelet(self):
        """Its containers keep running."""
        self._kubelet.kill()
        self._kubelet = self._start_kubelet()

    def describe(self):
        """The pods, the warnings, and the end of each container's log."""
        warnings = ("events", "--field-selector=type=Warning,reason!=Unhealthy")
        parts = [self.server.kubectl("get", "-A", *what) for what in (("pods",), warnings)]
        return "\n".join([*parts, sh("tail -n 15 /var/log/pods/*/*/*.log | cut -c -400")])

    def _check_ready(self):
        assert not self.server.call("GET", "/api/v1/nodes/node")["spec"].get("taints")
        self.server.call("GET", "/api/v1/namespaces/default/serviceaccounts/default")

    def _make_bridge(self):
        sh(
            """
            hostname node
            ip link set lo up
            # A fixed hardware address, as a bridge otherwise changes its own when pods come and go.
            ip link add $bridge up address 02:00:00:00:00:01 type bridge
            ip address add $address dev $bridge $options
            ip route add $services dev $bridge
            echo 1 > $forwarding
            """,
            bridge=_BRIDGE,
            address=f"{self.network.node}/{ip_network(self.network.pods).prefixlen}",
            options="nodad" if ":" in self.network.node else "",
            services=self.network.services,
            forwarding=self.network.forwarding,
        )

    def _shield_kernel_settings(self):
        """The kubelet would change some. It is shown files with the values that it wants."""
        sh(
            """
            for folder in /proc/sys/kernel /proc/sys/vm; do mount --bind -o ro $folder $folder; done
            for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
              file=$(mktemp) && echo ${setting#*=} > $file
              mount --bind $file /proc/sys/${setting%=*}
            done
            """
        )

    def _start_containerd(self):
        folder = self._subfolder("containerd")
        everywhere = "::/0" if ":" in self.network.node else "0.0.0.0/0"
        addresses = {
            "type": "host-local",
            "subnet": self.network.pods,
            "routes": [{"dst": everywhere, "gw": self.network.node}],
        }
        bridge = {"type": "bridge", "bridge": _BRIDGE, "hairpinMode": True, "ipam": addresses}
        (folder / "pods.conf").write_text(
            json.dumps({"cniVersion": "1.0.0", "name": "pods", **bridge})
        )
        (config := folder / "config.toml").write_text(_CONTAINERD.format(pause=IDLE, folder=folder))
        self.start("containerd", "containerd", f"--config={config}")
        wait_for(lambda: sh("ctr version >/dev/null 2>&1 && echo up || true"), "containerd")
        sh('tar -cC "$images" . | ctr -n k8s.io images import -', images=finished_images())

    def _start_control_plane(self):
        own = self.server.folder
        self._start_program(
            "kube-controller-manager",
            "--leader-elect=false",
            "--secure-port=0",
            f"--root-ca-file={own / 'apiserver.crt'}",
            f"--service-account-private-key-file={own / 'accounts.key'}",
            f"--flex-volume-plugin-dir={self._subfolder('volume-plugins')}",
        )
        self._start_program("kube-scheduler", "--leader-elect=false", "--secure-port=0")
        self._start_program(
            "kube-proxy",
            f"--bind-address={self.network.node}",
            "--masquerade-all",
            # Zero leaves these settings alone.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )

    def _start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "address": self.network.node,
            "clusterDNS": [self.network.node],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "syncFrequency": "5s",  # how soon a mounted ConfigMap is updated; usually a minute
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            # The rest keeps the kubelet from managing the machine's cgroups, swap and disk.
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "localStorageCapacityIsolation": False,
            "imageGCHighThresholdPercent": 100,
            "featureGates": {"KubeletInUserNamespace": True},
        }
        (config := self.folder / "kubelet.json").write_text(json.dumps(settings))
        return self._start_program(
            "kubelet", f"--config={config}", f"--node-ip={self.network.node}"
        )

    def _start_program(self, name, *flags):
        kubeconfig = f"--kubeconfig={self.server.kubeconfig}"
        return self.start(name, self.programs / name, kubeconfig, *flags)
