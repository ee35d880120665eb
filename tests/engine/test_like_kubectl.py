"""Each kubeconfig, proxy and gateway is tried with the real kubectl and with kubeshard.

Nothing leaves this machine. Made-up names are resolved only by the tests' own proxy, and where a
client may rightly go direct, the server is 0.0.0.0 or has a name that no resolver will ask for.
"""

import json
import os
import ssl
import subprocess
from contextlib import ExitStack

import pytest

from kubeshard.errors import ClusterUnavailable, KubeshardError
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard_cli.sandbox.api_server import ADMIN, LIMITED
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.engine.test_kubeconfig import plugin, whoami
from tests.support.gateway import MOVED, Gateway
from tests.support.tunnel import Tunnel, Visit

NAME = "api.example.test"
# DNS has no way to send a label of over 63 bytes, so a direct attempt fails on this machine.
UNRESOLVABLE = f"{'x' * 64}.example.test"
# It leads to this machine, and yet is not a loopback address, for which no proxy is ever used.
ANY = "0.0.0.0"
ROBOT = "robot"
WITH_CERTIFICATE = {"client-certificate": "robot.crt", "client-key": "robot.key"}
FAILING = plugin("exit(1)")["exec"] | {"interactiveMode": "Never"}


class Rig:
    """An API server whose certificate for NAME comes from an intermediate authority."""

    def __init__(self, sandbox):
        self.folder, self._programs = sandbox.folder, sandbox.programs
        self._issue("root", None, "basicConstraints=CA:true")
        self._issue("other", None, "basicConstraints=CA:true")
        self._issue("intermediate", "root", "basicConstraints=CA:true")
        names = f"subjectAltName=DNS:{NAME},DNS:localhost,IP:127.0.0.1"
        self._issue("server", "intermediate", "basicConstraints=CA:false", names)
        self._issue(ROBOT, "root", "basicConstraints=CA:false")
        chain, key = self.folder / "chain.crt", self.folder / "server.key"
        chain.write_text(self.read("server.crt") + self.read("intermediate.crt"))
        self.server = sandbox.api_server(
            flags=[
                f"--tls-sni-cert-key={chain},{key}:{NAME}",
                f"--client-ca-file={self.folder / 'root.crt'}",
            ]
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(chain, key)
        self.tls.load_verify_locations(self.folder / "root.crt")
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        (self.folder / "limited.token").write_text(self.server.tokens[LIMITED] + "\n")
        self.path = self.folder / "config"

    def _issue(self, name, issuer, *extensions):
        command = f"req -x509 -config /dev/null -newkey ed25519 -nodes -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.crt"
        command += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        command += "".join(f" -addext {each}" for each in extensions)
        subprocess.run([self._programs / "openssl", *command.split()], cwd=self.folder, check=True)

    def read(self, name):
        return (self.folder / name).read_text()

    def configure(self, cluster=(), user=None):
        """In a value, `<port>` is the API server's, and `<admin>` or `<limited>` a user's token."""
        config = self.server.config()
        config["clusters"][0]["cluster"] = {
            "server": "https://127.0.0.1:<port>",
            "tls-server-name": NAME,
            "certificate-authority": "root.crt",
        } | dict(cluster)
        if user is not None:
            config["users"][0]["user"] = user
        self.write(json.dumps(config))

    def behind(self, gateway, user=None):
        self.configure({"server": f"https://127.0.0.1:{gateway.port}"}, user)

    def write(self, text):
        tokens = self.server.tokens
        text = text.replace("<admin>", tokens[ADMIN]).replace("<limited>", tokens[LIMITED])
        self.path.write_text(text.replace("<port>", str(self.server.port)))

    def client(self):
        return find_clusters(str(self.path))[self.server.name]

    def kubectl(self, *arguments):
        command = [self._programs / "kubectl", f"--kubeconfig={self.path}", *arguments]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        print("kubectl:", result.stderr)
        return None if result.returncode else result.stdout

    def kubectls_user(self):
        return self.kubectl("auth", "whoami", "--output=jsonpath={.status.userInfo.username}")

    def our_user(self):
        try:
            return whoami(self.client())
        except KubeshardError as error:
            print("kubeshard:", error)
            return None

    def expect(self, user, tunnel=None, visits=()):
        """Both sign in as that user, or both fail for None, and both ask the same of the proxy."""
        for sign_in in (self.kubectls_user, self.our_user):
            assert sign_in() == user, sign_in.__name__
            if tunnel:
                assert set(tunnel.seen) == set(visits), sign_in.__name__
                tunnel.seen.clear()


@pytest.fixture(scope="module")
def rig():
    with Sandbox() as sandbox:
        yield Rig(sandbox)


@pytest.fixture(autouse=True)
def _no_proxy_of_the_developers(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


@table(
    ("cluster", "user"),
    {
        "a root": ({}, ADMIN),
        "an intermediate": ({"certificate-authority": "intermediate.crt"}, ADMIN),
        "the server's own certificate": ({"certificate-authority": "server.crt"}, ADMIN),
        "another root": ({"certificate-authority": "other.crt"}, None),
        "another name": ({"tls-server-name": "other.example.test"}, None),
        "a name with a final dot": ({"tls-server-name": f"{NAME}."}, ADMIN),
        "a final slash": ({"server": "https://127.0.0.1:<port>/"}, ADMIN),
    },
)
def test_whom_the_client_trusts(rig, cluster, user):
    rig.configure(cluster)
    rig.expect(user)


def printing(**status):
    answer = {"apiVersion": FAILING["apiVersion"], "kind": "ExecCredential", "status": status}
    return FAILING | {"args": ["-c", f"print({json.dumps(answer)!r})"]}


def oidc(**config):
    # kubectl never contacts the issuer for a user who has a token.
    required = {"idp-issuer-url": "https://127.0.0.1:<port>", "client-id": "id"}
    return {"name": "oidc", "config": required | config}


@table(
    ("credentials", "user"),
    {
        "a plugin": ({"exec": printing(token="<limited>")}, LIMITED),
        "a failing plugin": ({"exec": FAILING}, None),
        "a plugin that needs a terminal": (
            {"exec": printing(token="<limited>") | {"interactiveMode": "Always"}},
            None,
        ),
        "a certificate over a failing plugin": (WITH_CERTIFICATE | {"exec": FAILING}, ROBOT),
        "a certificate over a token": (WITH_CERTIFICATE | {"token": "<admin>"}, ROBOT),
        "a token over a plugin": ({"token": "<admin>", "exec": FAILING}, ADMIN),
        "a token file over a plugin": ({"tokenFile": "limited.token", "exec": FAILING}, LIMITED),
        "a token file over a token": ({"tokenFile": "limited.token", "token": "<admin>"}, LIMITED),
        "a token for a missing file": ({"tokenFile": "absent", "token": "<admin>"}, ADMIN),
        "a missing token file": ({"tokenFile": "absent"}, None),
        "a token over a provider": ({"token": "<admin>", "auth-provider": oidc()}, ADMIN),
        "impersonation": ({"token": "<admin>", "as": "ci", "as-groups": ["a", "b"]}, "ci"),
    },
)
def test_which_credential_is_used(rig, credentials, user):
    rig.configure(user=credentials)
    rig.expect(user)


def test_a_plugin_may_give_a_certificate(rig):
    given = {"clientCertificateData": rig.read("robot.crt"), "clientKeyData": rig.read("robot.key")}
    rig.configure(user={"exec": printing(**given)})
    rig.expect(ROBOT)


@table(
    ("login", "user"),
    {
        "over a plugin": ("", {"username": "me", "password": "p@ss", "exec": FAILING}),
        "in the address": ("me:p%40ss@", WITH_CERTIFICATE),
    },
)
def test_a_password_reaches_a_gateway(rig, login, user):
    with Gateway(rig.server, rig.tls, token=rig.server.tokens[LIMITED]) as gateway:
        rig.configure({"server": f"https://{login}127.0.0.1:{gateway.port}"}, user)
        rig.expect(LIMITED)
    assert {headers["Authorization"] for headers, _ in gateway.seen} == {"Basic bWU6cEBzcw=="}


BY_HAND = """
current-context: sandbox
contexts: [{name: sandbox, context: {cluster: c, user: u}}]
users: [{name: u, user: {token: "<admin>"}}]
clusters:
  - {name: first, cluster: &first {server: "https://127.0.0.1:<port>"}}
  - {name: c, cluster: {%s}}
%s
"""
UNCHECKED = 'server: "https://127.0.0.1:<port>", insecure-skip-tls-verify'


@table(
    ("cluster", "ending", "user"),
    {
        "yes": (f"{UNCHECKED}: yes", "", ADMIN),
        "no": (f"{UNCHECKED}: no", "", None),
        "a merge": ("<<: *first, insecure-skip-tls-verify: true", "", ADMIN),
        "a second document": (f"{UNCHECKED}: true", "---", ADMIN),
    },
)
def test_yaml_as_people_write_it(rig, cluster, ending, user):
    rig.write(BY_HAND % (cluster, ending))
    rig.expect(user)


@table(
    ("server", "user"),
    {
        "a token": ("http://127.0.0.1", {"token": "<admin>"}),
        "a failing plugin": ("http://127.0.0.1", {"exec": FAILING}),
        "an undefined user": ("http://127.0.0.1", None),
        "no scheme": ("127.0.0.1", {}),
    },
)
def test_plain_http_works_and_carries_no_credential(rig, server, user):
    with Gateway(rig.server, token=rig.server.tokens[LIMITED]) as gateway:
        config = rig.server.config()
        config["clusters"][0]["cluster"] = {"server": f"{server}:{gateway.port}"}
        config["users"] = [] if user is None else [{"name": rig.server.name, "user": user}]
        rig.write(json.dumps(config))
        rig.expect(LIMITED)
    assert {headers["Authorization"] for headers, _ in gateway.seen} == {None}


@pytest.mark.parametrize("login", ["", "me:p%40ss@"])
@pytest.mark.parametrize(
    ("setting", "scheme"),
    [
        *(("proxy-url", each) for each in ("http://", "https://", "socks5://")),
        *(("HTTPS_PROXY", each) for each in ("", "https://", "socks5h://")),
    ],
)
def test_each_kind_of_proxy_resolves_the_name(rig, monkeypatch, setting, scheme, login):
    with Tunnel(rig.tls if scheme == "https://" else None) as tunnel:
        cluster = {"server": f"https://{NAME}:<port>", "tls-server-name": ""}
        address = f"{scheme}{login}127.0.0.1:{tunnel.port}"
        if setting == "proxy-url":
            cluster[setting] = address
        else:
            monkeypatch.setenv(setting, address)
        rig.configure(cluster)
        method = "SOCKS" if "socks" in scheme else "CONNECT"
        rig.expect(ADMIN, tunnel, [Visit(method, login and "me:p@ss", NAME, rig.server.port)])


def test_an_https_proxy_must_be_trusted_too(rig):
    with Tunnel(rig.tls) as tunnel:
        trusting_only_the_server = rig.server.config()["clusters"][0]["cluster"]
        proxy = {"proxy-url": f"https://127.0.0.1:{tunnel.port}", "tls-server-name": ""}
        rig.configure(trusting_only_the_server | proxy)
        rig.expect(None, tunnel)


def test_large_bodies_and_watches_pass_through_an_https_proxy(rig):
    path, text = "/api/v1/namespaces/default/configmaps", "x" * 900_000
    with Tunnel(rig.tls) as tunnel:
        rig.configure({"proxy-url": f"https://127.0.0.1:{tunnel.port}"})
        client = rig.client()
        query = "watch=true&resourceVersion=0"
        watch = client.stream(f"{path}?{query}", accept="application/json", timeout=10)
        with pytest.raises(TimeoutError):
            watch.read_lines(0.05)
        client.request("POST", path, {"metadata": {"name": "large"}, "data": {"text": text}})
        assert json.loads(watch.read_lines(10))["object"]["data"]["text"] == text
        client.request("DELETE", f"{path}/large")
        assert json.loads(watch.read_lines(10))["type"] == "DELETED"
        assert len(tunnel.seen) == 2
        watch.interrupt()
        with pytest.raises(ConnectionError):
            watch.read_lines(10)
        watch.close()


def test_plain_http_is_handed_to_a_proxy_without_a_tunnel(rig, monkeypatch):
    with Gateway(rig.server, token=rig.server.tokens[LIMITED]) as gateway, Tunnel() as tunnel:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@127.0.0.1:{tunnel.port}")
        rig.configure({"server": f"http://{ANY}:{gateway.port}"})
        rig.expect(LIMITED, tunnel, [Visit("POST", "me:pw", ANY, gateway.port)])


DIRECT, PROXIED = "direct", "proxied"


def expect_route(rig, monkeypatch, host, variables, route, **cluster):
    with Tunnel() as tunnel:
        address = f"http://127.0.0.1:{tunnel.port}"
        for name, value in variables.items():
            value = value.replace("<proxy>", address).replace("<port>", str(rig.server.port))
            monkeypatch.setenv(name, value)
        cluster = {name: value.replace("<proxy>", address) for name, value in cluster.items()}
        rig.configure({"server": f"https://{host}:<port>", **cluster})
        if route == PROXIED:
            rig.expect(ADMIN, tunnel, [Visit("CONNECT", "", host, rig.server.port)])
        else:
            rig.expect(None if host == UNRESOLVABLE else ADMIN, tunnel)


@pytest.mark.parametrize(
    ("host", "no_proxy", "route"),
    [
        (UNRESOLVABLE, "", PROXIED),
        (UNRESOLVABLE, "*", DIRECT),
        (UNRESOLVABLE, "localhost,*", DIRECT),
        (UNRESOLVABLE, "example.test", DIRECT),
        (UNRESOLVABLE, ".example.test", DIRECT),
        (UNRESOLVABLE, "*.example.test", DIRECT),
        (UNRESOLVABLE, "a, ,:1, EXAMPLE.Test ,", DIRECT),
        (UNRESOLVABLE, "*.example.test:<port>", DIRECT),
        (UNRESOLVABLE, UNRESOLVABLE, DIRECT),
        (UNRESOLVABLE, f".{UNRESOLVABLE}", PROXIED),
        (UNRESOLVABLE, "example.test:1,ample.test,*example.test,a example.test", PROXIED),
        (ANY, "", PROXIED),
        (ANY, ANY, DIRECT),
        (ANY, f"{ANY}:<port>", DIRECT),
        (ANY, "0.1.2.3/8", DIRECT),
        (ANY, f"[::ffff:{ANY}]:<port>", DIRECT),
        (ANY, f"{ANY}:1,10.0.0.0/8,::/0,0.0.0.0/99", PROXIED),
        (ANY, ".0.0", PROXIED),
        (f"[::ffff:{ANY}]", "", PROXIED),
        (f"[::ffff:{ANY}]", "0.0.0.0/8", DIRECT),
        ("127.0.0.1", "", DIRECT),
        ("localhost", "", DIRECT),
    ],
    ids=lambda value: value.replace(UNRESOLVABLE, "x.example.test"),
)
def test_no_proxy(rig, monkeypatch, host, no_proxy, route):
    expect_route(rig, monkeypatch, host, {"HTTPS_PROXY": "<proxy>", "NO_PROXY": no_proxy}, route)


def test_no_proxy_knows_the_default_port(rig, monkeypatch):
    """This proxy hangs up on every visitor, since nothing of ours listens on port 443."""
    with Tunnel() as tunnel:
        tunnel.verify_request = lambda *_: tunnel.seen.append("a visit")
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{tunnel.port}")
        rig.configure({"server": f"https://{UNRESOLVABLE}"})
        for port, visits in ((443, []), (80, ["a visit"])):
            monkeypatch.setenv("NO_PROXY", f"{UNRESOLVABLE}:{port}")
            rig.expect(None, tunnel, visits)


@table(
    ("variables", "route"),
    {
        "lower case": ({"https_proxy": "<proxy>"}, PROXIED),
        "upper case first": ({"HTTPS_PROXY": "<proxy>", "https_proxy": f"{ANY}:<port>"}, PROXIED),
        "an empty lower case": ({"HTTPS_PROXY": "<proxy>", "https_proxy": ""}, PROXIED),
        "an empty upper case": ({"HTTPS_PROXY": "", "https_proxy": "<proxy>"}, PROXIED),
        "mixed case": ({"Https_Proxy": "<proxy>"}, DIRECT),
        "other variables": ({"HTTP_PROXY": "<proxy>", "ALL_PROXY": "<proxy>"}, DIRECT),
        "no_proxy": ({"HTTPS_PROXY": "<proxy>", "no_proxy": "*"}, DIRECT),
        "NO_PROXY first": ({"HTTPS_PROXY": "<proxy>", "NO_PROXY": "a", "no_proxy": "*"}, PROXIED),
    },
)
def test_which_variables_count(rig, monkeypatch, variables, route):
    expect_route(rig, monkeypatch, ANY, variables, route)


def test_a_proxy_url_overrules_no_proxy_and_loopback(rig, monkeypatch):
    variables = {"NO_PROXY": "*"}
    expect_route(rig, monkeypatch, "127.0.0.1", variables, PROXIED, **{"proxy-url": "<proxy>"})


@table(
    "wording",
    {
        "HTTP 1.0": {"head": "HTTP/1.0 {status} X"},
        "ended by closing": {"head": "HTTP/1.1 {status} X\r\nConnection: close"},
        "not encoded": {"head": "HTTP/1.1 {status} X\r\nContent-Encoding: identity"},
        "100": {"interim": [100]},
        "102 and 103": {"interim": [102, 103]},
    },
)
def test_answers_as_gateways_word_them(rig, wording):
    with Gateway(rig.server, rig.tls) as gateway:
        vars(gateway).update(wording)
        rig.behind(gateway)
        rig.expect(ADMIN)
        client = rig.client()
        assert [whoami(client), whoami(client)] == [ADMIN, ADMIN]


def test_an_answer_that_is_cut_short_is_no_answer(rig):
    with Gateway(rig.server, rig.tls) as gateway:
        gateway.head = "HTTP/1.1 {status} X\r\nContent-Length: 99999"
        rig.behind(gateway)
        rig.expect(None)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_read_follows_a_redirect_and_a_write_never_turns_into_a_read(rig, status):
    path = "/api/v1/namespaces/default"
    with Gateway(rig.server, rig.tls) as gateway:
        gateway.redirect = status, MOVED
        rig.behind(gateway)
        assert json.loads(rig.client().get(path)) == json.loads(rig.kubectl("get", "--raw", path))
        if status >= 307:
            rig.expect(ADMIN)
        else:
            with pytest.raises(ClusterUnavailable, match=f"a write cannot follow a {status}"):
                rig.client().request("DELETE", f"{path}/configmaps/any")


def test_a_redirect_to_another_port_of_the_host_keeps_the_credentials(rig):
    with Gateway(rig.server, rig.tls) as gateway:
        gateway.redirect = 307, f"https://127.0.0.1:{rig.server.port}"
        rig.behind(gateway, WITH_CERTIFICATE)
        rig.expect(ROBOT)


def test_no_credential_follows_a_redirect_to_another_host(rig):
    """Here kubeshard is stricter than kubectl, which sends them all along."""
    with ExitStack() as stack:
        first, other = (stack.enter_context(Gateway(rig.server, rig.tls)) for _ in range(2))
        first.redirect = 307, f"https://localhost:{other.port}"
        rig.behind(first, WITH_CERTIFICATE | {"token": "<admin>", "as": "ci"})
        with pytest.raises(ClusterUnavailable, match=r"localhost:\d+ is another host"):
            whoami(rig.client())
        other.token = rig.server.tokens[LIMITED]
        assert whoami(rig.client()) == LIMITED

    def credentials(gateway):
        return {
            ("Authorization" in headers, "Impersonate-User" in headers, bool(certificate))
            for headers, certificate in gateway.seen
        }

    assert (credentials(first), credentials(other)) == ({(True,) * 3}, {(False,) * 3})


def test_a_redirect_to_plain_http_or_in_a_circle_is_refused(rig):
    with Gateway(rig.server, rig.tls) as gateway, Gateway(rig.server) as plain:
        rig.behind(gateway)
        for base, cause in ((f"http://127.0.0.1:{plain.port}", "not an https"), ("", "not end")):
            gateway.redirect = 307, base
            with pytest.raises(ClusterUnavailable, match=cause):
                whoami(rig.client())
        assert plain.seen == []
