"""Kubeconfigs as people have them, each used against the real API server."""

import json
import os
import pty
import shutil
import subprocess
import sys
from base64 import b64encode

import pytest
import yaml

from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube import kubeconfig
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard_cli.sandbox.api_server import ADMIN, LIMITED
from kubeshard_cli.sandbox.waiting import wait_for

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def whoami(client):
    return json.loads(client.request("POST", REVIEWS, {}))["status"]["userInfo"]["username"]


def client_for(server, folder, user=None, **cluster):
    config = server.config()
    config["clusters"][0]["cluster"] |= cluster
    if user is not None:
        config["users"][0]["user"] = user
    (folder / "config").write_text(json.dumps(config))
    return find_clusters(str(folder / "config"))[server.name]


@pytest.mark.parametrize(
    "save",
    [
        lambda config: yaml.dump(config).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda config: yaml.dump(config).encode("utf-16"),
        lambda config: json.dumps(config, indent="\t").encode(),
        lambda config: (yaml.dump(config).replace("main", "1.10") + "preferences: null\n").encode(),
    ],
    ids=["Windows", "PowerShell", "JSON with tabs", "a name like a number"],
)
def test_a_file_reads_the_same_however_it_was_saved(cluster, tmp_path, save):
    (tmp_path / "config").write_bytes(save(cluster.config()))
    [(name, client)] = find_clusters(str(tmp_path / "config")).items()
    assert name in ("main", "1.10")
    assert whoami(client) == ADMIN


def test_the_first_file_wins_and_paths_are_relative_to_their_own_file(cluster, tmp_path):
    first, second = cluster.config(LIMITED), cluster.config(name="second")
    second["users"].append({"name": "main", "user": {"token": "shadowed"}})
    second["clusters"] += first.pop("clusters")
    second["clusters"][1]["cluster"]["certificate-authority"] = "ca.crt"
    (tmp_path / "sub").mkdir()
    shutil.copy(cluster.folder / "apiserver.crt", tmp_path / "sub/ca.crt")
    (tmp_path / "one").write_text(json.dumps(first))
    (tmp_path / "empty").touch()
    (tmp_path / "sub/two").write_text(json.dumps(second))
    paths = ":".join(str(tmp_path / name) for name in ("absent", "empty", "one", "sub/two"))
    assert {name: whoami(each) for name, each in find_clusters(paths).items()} == {"main": LIMITED}


def test_a_rotated_token_file_is_read_again_after_a_401(cluster, tmp_path):
    (tmp_path / "token").write_text("expired\n")
    client = client_for(cluster, tmp_path, {"tokenFile": "token"})
    with pytest.raises(ApiError, match=r"401.*Renew"):
        whoami(client)
    (tmp_path / "token").write_text(cluster.tokens[LIMITED] + "\r\n")

    def accepted():
        try:
            return whoami(client)
        except ApiError:
            return None

    assert wait_for(accepted, "the new token") == LIMITED


def plugin(code):
    api = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api, "command": sys.executable, "args": ["-c", code]}}


def test_an_exec_plugin_runs_once_until_its_token_expires(cluster, tmp_path):
    runs = tmp_path / "runs"
    status = {"token": cluster.tokens[LIMITED], "expirationTimestamp": "2999-01-01T00:00:00Z"}
    code = f"open({str(runs)!r}, 'a').write('x'); print({json.dumps({'status': status})!r})"
    client = client_for(cluster, tmp_path, plugin(code))
    assert not runs.exists()
    assert [whoami(client) for _ in range(3)] == [LIMITED] * 3
    assert runs.read_text() == "x"
    client = client_for(cluster, tmp_path, plugin(code.replace("2999", "2001")))
    wait_for(lambda: whoami(client) and len(runs.read_text()) > 2, "the plugin to run again")


@pytest.mark.parametrize("code", ["exit('s3cret')", "print('s3cret')", "input()"])
def test_a_failed_exec_plugin_fails_the_request_instead_of_going_anonymous(cluster, tmp_path, code):
    with pytest.raises(ClusterUnavailable, match="credential plugin") as failure:
        client_for(cluster, tmp_path, plugin(code)).get("/version")
    assert "s3cret" not in str(failure.value)


SIGN_IN = """
import json, os, sys
print("Visit the sign-in page", file=sys.stderr)
interactive = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]["interactive"]
print(json.dumps({"status": {"token": input() if interactive else sys.stdin.read() + %r}}))
"""
WHOAMI = """
import sys
from kubeshard.kube.kubeconfig import find_clusters
print(find_clusters(sys.argv[1])["main"].request("POST", sys.argv[2], {}))
"""


@pytest.mark.parametrize(
    ("mode", "on_terminal", "expected"),
    [
        (None, True, ADMIN),
        ("Always", True, ADMIN),
        ("Never", True, LIMITED),
        ("IfAvailable", False, LIMITED),
    ],
)
def test_a_plugin_prompts_on_a_terminal_and_never_into_a_log(
    cluster, tmp_path, mode, on_terminal, expected
):
    """The administrator's token is typed in. Without a keyboard, the plugin has the other."""
    user = plugin(SIGN_IN % cluster.tokens[LIMITED])
    user["exec"]["interactiveMode"] = mode
    client_for(cluster, tmp_path, user)
    person, terminal = pty.openpty()
    os.write(person, f"{cluster.tokens[ADMIN]}\n".encode())
    result = subprocess.run(
        [sys.executable, "-c", WHOAMI, tmp_path / "config", REVIEWS],
        stdin=terminal if on_terminal else subprocess.DEVNULL,
        stderr=terminal if on_terminal else subprocess.STDOUT,
        stdout=subprocess.PIPE,
        text=True,
    )
    os.write(terminal, b"the end")
    screen = b""
    while not screen.endswith(b"the end"):
        screen += os.read(person, 65536)
    os.close(person)
    os.close(terminal)
    assert f'"username":"{expected}"' in result.stdout
    assert (b"Visit the sign-in page" in screen) == on_terminal
    assert "sign-in" not in result.stdout


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"interactiveMode": "Always"}, "the input is not a terminal"),
        ({"command": "./absent", "installHint": "Ask\nIT"}, "absent is not installed: Ask IT"),
    ],
)
def test_a_plugin_that_cannot_run_says_why(cluster, tmp_path, fields, expected):
    user = {"exec": plugin("")["exec"] | fields}
    with pytest.raises(ClusterUnavailable, match=expected):
        client_for(cluster, tmp_path, user).get("/version")


def test_impersonation_is_passed_on(cluster, tmp_path):
    assert (
        whoami(client_for(cluster, tmp_path, {"token": cluster.tokens[ADMIN], "as": "ci"})) == "ci"
    )


def test_the_servers_certificate_is_verified_by_default(cluster, tmp_path):
    no_authority = {"certificate-authority": None}
    for wrong in (no_authority, {"tls-server-name": "another.invalid"}):
        with pytest.raises(ClusterUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            whoami(client_for(cluster, tmp_path, **wrong))
    unchecked = client_for(cluster, tmp_path, **no_authority, **{"insecure-skip-tls-verify": True})
    assert whoami(unchecked) == ADMIN


def test_inline_client_certificates(sandbox, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=robot"]
    subprocess.run(
        [sandbox.programs / "openssl", *request, "-keyout", key, "-out", certificate], check=True
    )
    server = sandbox.api_server(flags=[f"--client-ca-file={certificate}"])
    user = {"client-certificate-data": certificate, "client-key-data": key}
    inline = {name: b64encode(path.read_bytes()).decode() for name, path in user.items()}
    authority = b64encode((server.folder / "apiserver.crt").read_bytes()).decode()
    cluster = {"certificate-authority": None, "certificate-authority-data": authority}
    assert whoami(client_for(server, tmp_path, inline, **cluster)) == "robot"


def test_large_answers_are_compressed_by_default(cluster, ns, tmp_path):
    secret = ns.create("secrets", "large", stringData={"text": "x" * 200_000})
    client = client_for(cluster, tmp_path, **{"disable-compression": False})
    assert json.loads(client.get(ns.path("secrets", "large"))) == secret
    assert client._endpoint.take().headers[b"content-encoding"] == b"gzip"


def test_a_pod_uses_its_service_account(cluster, tmp_path, monkeypatch):
    shutil.copy(cluster.folder / "apiserver.crt", tmp_path / "ca.crt")
    (tmp_path / "token").write_text(cluster.tokens[LIMITED])
    monkeypatch.setattr(kubeconfig, "_SERVICE_ACCOUNT", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    assert whoami(find_clusters(None)["in-cluster"]) == LIMITED


def test_an_error_about_a_secret_keeps_only_its_code_and_reason(ns):
    with pytest.raises(ApiError) as failure:
        ns.create("secrets", "s", data={"hunter2!": ""})
    assert (failure.value.code, failure.value.reason) == (422, "Invalid")
    assert "hunter2" not in str(failure.value)
