"""Runs a kubeconfig's credential plugin. If it fails, so does the request: never anonymous."""

import os
import subprocess
from base64 import b64encode
from datetime import datetime
from pathlib import Path

import msgspec

from kubeshard.kube.config_file import Plugin, Server

_TIMEOUT = 60
_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct):
    status: Credential


def run_exec_plugin(plugin: Plugin, server: Server) -> Credential:
    """Raises ValueError or OSError."""
    spec: dict[str, object] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(server)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    name = f"its credential plugin {plugin.command}"
    try:
        result = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"{name} gave no answer in {_TIMEOUT} s") from None
    # What it printed may hold a credential, so it is never quoted.
    if result.returncode:
        raise ValueError(f"{name} ended with status {result.returncode}; run it to see why")
    try:
        credential = msgspec.json.decode(result.stdout, type=_Answer).status
    except msgspec.DecodeError:
        credential = Credential()
    if not (credential.token or credential.client_certificate_data):
        raise ValueError(f"{name} printed no valid ExecCredential")
    return credential


def _cluster_info(server: Server) -> dict[str, object]:
    info: dict[str, object] = msgspec.to_builtins(server)
    del info["extensions"]
    if path := info.pop("certificate-authority"):
        info["certificate-authority-data"] = b64encode(Path(str(path)).read_bytes()).decode()
    for extension in server.extensions:
        if extension.get("name") == _EXTENSION:
            info["config"] = extension.get("extension")
    return {name: value for name, value in info.items() if value}
