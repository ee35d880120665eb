"""Redis behind TLS and an ACL user, directly, through Sentinel, and as a Cluster."""

import subprocess
from urllib.parse import quote

import pytest

from kubeshard.store.url import connect
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for, wait_until_listening
from tests.support.installation import wait_for_log

PASSWORD, SENTINELS = "p@ss/word:1", "sentinel-secret"
# What the manual says that the user needs.
ACL = "~kubeshard:* ~rq:* +@all -@dangerous +info"


@pytest.fixture
def route():
    return "direct"


@pytest.fixture
def url(site, route):
    certificate, key = site.folder / "redis.crt", site.folder / "redis.key"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=redis"
    files = ["-out", certificate, "-keyout", key, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [site.programs / "openssl", *make.split(), *files], check=True, capture_output=True
    )

    def start(program, *lines):
        port, config = reserved_port(), site.folder / f"{program}.conf"
        tls = [f"tls-port {port}", f"tls-cert-file {certificate}", f"tls-key-file {key}"]
        tls += [f"tls-ca-cert-file {certificate}", "tls-auth-clients no", "tls-replication yes"]
        config.write_text(
            "\n".join(["port 0", "bind 127.0.0.1", f"dir {site.folder}", *tls, *lines])
        )
        wait_until_listening(site.start(program, site.programs / program, config), program, port)
        return port

    users = ["requirepass admin", f"user shard on >{PASSWORD} {ACL}"]
    cluster = ["cluster-enabled yes", "tls-cluster yes", f"cluster-port {reserved_port()}"]
    primary = start("valkey-server", *users, *(cluster if route == "cluster" else ()))
    login, trust = f"shard:{quote(PASSWORD, safe='')}", f"ssl_ca_certs={certificate}"
    if route == "cluster":
        with connect(f"rediss://:admin@127.0.0.1:{primary}?{trust}") as admin:
            admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_for(lambda: b"state:ok" in admin.execute_command("CLUSTER", "INFO"), "the cluster")
            admin.connection_pool.disconnect()
    if route != "sentinel":
        return f"rediss://{login}@127.0.0.1:{primary}/0?{trust}"
    sentinel = start(
        "valkey-sentinel",
        f"requirepass {SENTINELS}",
        f"sentinel monitor queue 127.0.0.1 {primary} 1",
        "sentinel auth-pass queue admin",
    )
    return (
        f"rediss+sentinel://{login}@127.0.0.1:{sentinel}/queue/0?{trust}"
        f"&sentinel_password={SENTINELS}"
    )


def assert_discreet(*children):
    for secret in (PASSWORD, quote(PASSWORD, safe=""), SENTINELS):
        assert all(secret not in child.output() for child in children)


@pytest.mark.parametrize("route", ["direct", "sentinel", "cluster"])
def test_it_works_with_the_documented_acl(site, ns, url):
    children = site.start_all("podgroup", redis_url=url, log_level="debug")
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    assert all('"level": "warning"' not in child.output() for child in children)
    assert_discreet(*children)


def test_a_wrong_password_or_an_unknown_certificate_is_named_without_the_password(site, url):
    refused = site.launch("worker", "podgroup", ready=False, redis_url=url.replace("shard:", "x:"))
    wait_for(lambda: not refused.running, "the refusal")
    assert "refuses the login" in refused.output()
    wary = site.launch("worker", "podgroup", ready=False, redis_url=url.partition("?")[0])
    wait_for_log(wary, "certificate verify failed")
    assert_discreet(refused, wary)
