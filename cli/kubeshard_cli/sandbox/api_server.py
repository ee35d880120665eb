"""A real kube-apiserver with no kubelet, scheduler or controllers behind it."""

import json
import secrets
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from kubeshard.errors import KubeshardError
from kubeshard.kube.cluster import JSON, MERGE_PATCH
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard_cli.children import Child
from kubeshard_cli.sandbox.install import servers
from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_serving

ADMIN = "admin"
LIMITED = "kubeshard"
"""A user with only the permissions that RBAC gives it."""


class ApiServer:
    def __init__(self, name: str, folder: Path, etcd: str, flags: Sequence[str] = ()) -> None:
        self.name = name
        self.folder = folder
        self.port = reserved_port()
        self.tokens = {ADMIN: secrets.token_hex(16), LIMITED: secrets.token_hex(16)}
        (folder / "tokens.csv").write_text(
            f"{self.tokens[ADMIN]},{ADMIN},1,system:masters\n{self.tokens[LIMITED]},{LIMITED},2\n"
        )
        key = folder / "accounts.key"
        subprocess.run(
            [
                servers() / "openssl",
                "ecparam",
                "-name",
                "prime256v1",
                "-genkey",
                "-noout",
                "-out",
                key,
            ],
            check=True,
        )
        self._command: list[str | Path] = [
            servers() / "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--etcd-prefix=/{folder.name}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *flags,
        ]
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(self.config()))
        self.start()

    def start(self) -> None:
        self.child = Child(self._command, log=self.folder / "kube-apiserver.log")

        def answer() -> None:
            self.cluster = find_clusters(str(self.kubeconfig))[self.name]
            self.cluster.get("/readyz")
            self.cluster.get("/api/v1/namespaces/default")

        wait_until_serving(self.child, "kube-apiserver", answer)

    def stop(self) -> None:
        self.child.kill()

    def config(self, user: str = ADMIN, port: int = 0, name: str = "") -> dict[str, Any]:
        """A kubeconfig. `port` is for reaching the server through a proxy."""
        name = name or self.name
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.folder / "apiserver.crt"),
            "disable-compression": True,  # on loopback it only costs time
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }

    def call(self, method: str, path: str, body: object = None) -> Any:
        """A request as the administrator. A PATCH is a merge patch."""
        kind = MERGE_PATCH if method == "PATCH" else JSON
        return msgspec.json.decode(self.cluster.request(method, path, body, content_type=kind))

    def kubectl_command(self) -> list[str]:
        return [
            str(servers() / "kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.folder / 'cache'}",
        ]

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        result = subprocess.run(
            [*self.kubectl_command(), *arguments], input=stdin, capture_output=True, text=True
        )
        if result.returncode:
            raise KubeshardError(f"kubectl {' '.join(arguments)} failed: {result.stderr.strip()}")
        return result.stdout

    def install_crds(self, manifests: str) -> None:
        names = self.kubectl(
            "apply", "--server-side", "--filename=-", "--output=name", stdin=manifests
        ).split()
        self.kubectl("wait", "--for=condition=Established", *names)

    def set_pod_phase(self, namespace: str, name: str, phase: str) -> None:
        """Sets the phase as a kubelet would, since none runs here."""
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/status"
        self.call("PATCH", path, {"status": {"phase": phase}})
