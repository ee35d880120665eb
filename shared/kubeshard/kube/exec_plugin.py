"""Runs a kubeconfig's credential plugin. If that fails, the request is not sent anonymously."""

import contextlib
import os
import subprocess
import threading
from base64 import b64encode
from datetime import datetime
from pathlib import Path

import msgspec

from kubeshard.kube.config_file import Plugin, Server

_TIMEOUT, _SIGN_IN_TIMEOUT = 60, 300
_STDIN, _STDERR = 0, 2
_EXTENSION = "client.authentication.k8s.io/exec"
# Two plugins that read the terminal at once would each get a part of what is typed.
_keyboard = threading.Lock()


class Credential(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct):
    status: Credential


def run_exec_plugin(plugin: Plugin, server: Server) -> Credential:
    """Raises ValueError or OSError."""
    name = f"its credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and _can_read_terminal()
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError(f"{name} has `interactiveMode: Always`, and the input is not a terminal")
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(server)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    # A person needs to see a sign-in prompt. A log must not, since it may hold a credential.
    is_watched = os.isatty(_STDERR)
    timeout = _SIGN_IN_TIMEOUT if is_watched else _TIMEOUT
    try:
        with _keyboard if interactive else contextlib.nullcontext():
            result = subprocess.run(
                [plugin.command, *plugin.args],
                env=os.environ | variables,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if is_watched else subprocess.DEVNULL,
                timeout=timeout,
            )
    except FileNotFoundError:
        hint = " ".join(plugin.install_hint.split())
        raise ValueError(f"{name} is not installed{hint and ': '}{hint}") from None
    except subprocess.TimeoutExpired:
        raise ValueError(f"{name} gave no answer in {timeout} s") from None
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


def _can_read_terminal() -> bool:
    """False in a background job, which would be suspended if its plugin read from the terminal."""
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:  # it is no terminal, or not the one that controls this process
        return os.isatty(_STDIN)


def _cluster_info(server: Server) -> dict[str, object]:
    info: dict[str, object] = msgspec.to_builtins(server)
    del info["extensions"]
    if path := info.pop("certificate-authority"):
        info["certificate-authority-data"] = b64encode(Path(str(path)).read_bytes()).decode()
    for extension in server.extensions:
        if extension.get("name") == _EXTENSION:
            info["config"] = extension.get("extension")
    return {name: value for name, value in info.items() if value}
