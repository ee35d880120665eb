"""Redis is disposable."""

import itertools
import threading

from kubeshard.store.url import connect
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for, wait_until_serving
from tests.support.installation import http, logged, wait_for_log
from tests.support.objects import becomes, container
from tests.support.redis_keys import PREFIX
from tests.support.servers import Audit


def test_flushall_under_load_heals_with_no_wrong_status(site, ns, proxy):
    # Seen whole, a group always runs. Seen in part, it would be Pending, Failed or Scheduling.
    groups = [f"g{index}" for index in range(20)]
    for group in groups:
        for name, phase in zip(
            "abcde", ["Failed"] * 2 + ["Running"] * 2 + ["Pending"], strict=True
        ):
            ns.pod(f"{group}-{name}", group, phase, containers=[container(cpu="1")])
        ns.group(group, 2)
    ns.create("elasticquotas", "q")
    audit = Audit(site.server)
    children = [
        site.launch("producer", "podgroup,elasticquota", kubeconfig=site.through(proxy)),
        *(site.launch("worker", "podgroup,elasticquota") for _ in range(2)),
    ]
    done = threading.Event()

    def churn():
        for phase in itertools.cycle(["Running", "Pending"]):
            for group in groups:
                ns.set_status("pods", f"{group}-e", phase=phase)
                done.wait(0.005)
            if done.is_set() and phase == "Running":
                return

    def written(resource):
        return audit.statuses_written(namespace=ns.name, resource=resource)

    def parked():
        return sum(map(site.client.zcard, site.client.keys(f"{PREFIX}waiting:*/Pod/*")))

    load = threading.Thread(target=churn)
    load.start()
    try:
        for _ in range(2):
            before = len(written("podgroups"))
            wait_for(lambda before=before: len(written("podgroups")) > before + 60, "writes")
            site.client.flushall()
            wait_for(lambda: site.client.keys(f"{PREFIX}entries:*"), "the next listing")
            # The workers resume while the groups are known and their pods are not.
            proxy.hold("/pods")
            site.client.flushall()
            becomes(parked, len(groups) + 1)
            proxy.release()
    finally:
        done.set()
        load.join()
    for group in groups:
        ns.expect_group(group, "Running", running=3, failed=2)
    ns.expect_used("q", {"cpu": "60"})
    for status in written("podgroups"):
        assert status.get("phase", "Running") == "Running"
        assert status.get("failed", 2) == 2
        assert status.get("running", 2) in (2, 3)
    assert all(40 <= int(status["used"]["cpu"]) <= 60 for status in written("elasticquotas"))
    assert all(child.running for child in children)
    becomes(lambda: site.client.scard("rq:workers"), 2)


def test_an_outage_is_reported_once_and_mends_without_a_restart(site, ns):
    site.redis_server.stop()
    children = [site.launch(role, "podgroup", ready=False) for role in ("producer", "worker")]
    for outage, name in enumerate(["at-start", "later"], 1):
        ns.group(name, 1)
        for child in children:
            becomes(lambda child=child: len(logged(child, "Redis at .* is unavailable")), outage)
            assert http(child.port, "/healthz")[0] == 200
            assert http(child.port, "/readyz")[0] == 503
        site.redis_server.start()
        ns.expect_group(name, "Pending")
        for child in children:
            assert len(logged(child, "unavailable")) == len(logged(child, "recovered")) == outage
            assert "Traceback" not in child.output()
        site.redis_server.stop()


def test_a_restart_from_an_older_snapshot_heals(site, ns):
    site.start_all("podgroup")
    ns.group("g", 1)
    ns.members("g", "Running", "Running")
    ns.expect_group("g", "Running", running=2)
    site.client.save()
    audit = Audit(site.server)
    ns.delete("pods", "g-0")
    becomes(lambda: audit.statuses_written(namespace=ns.name)[-1:], [{"running": 1}])
    audit = Audit(site.server)
    site.redis_server.stop()
    site.redis_server.start()
    ns.pod("new", "g", "Failed")
    ns.expect_group("g", "Running", running=1, failed=1)
    becomes(lambda: audit.statuses_written(namespace=ns.name), [{"failed": 1}])


def test_a_full_redis_loses_nothing(site, ns):
    producer, _ = site.start_all("podgroup")
    site.client.config_set("maxmemory", 1)
    ns.group("g", 1)
    wait_for_log(producer, "memory")
    site.client.config_set("maxmemory", 0)
    ns.expect_group("g", "Pending")


def test_work_follows_a_failover_by_sentinel(site, ns):
    primary, port = site.redis_server, reserved_port()
    login = ["--requirepass", primary.password, "--masterauth", primary.password]
    primary.client.config_set("masterauth", primary.password)
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica = site.start(
        "replica",
        *(site.programs / "valkey-server", "--port", str(reserved_port()), "--bind", "127.0.0.1"),
        *("--dir", site.folder, "--replicaof", "127.0.0.1", str(primary.port), *login),
    )
    wait_for(lambda: primary.client.info().get("slave0", {}).get("state") == "online", "a replica")
    (config := site.folder / "sentinel.conf").write_text(
        f"port {port}\nbind 127.0.0.1\nsentinel monitor queue 127.0.0.1 {primary.port} 1\n"
        f"sentinel auth-pass queue {primary.password}\nsentinel down-after-milliseconds queue 500\n"
    )
    sentinel = site.start("sentinel", site.programs / "valkey-sentinel", config)
    client = connect(f"redis://127.0.0.1:{port}")
    wait_until_serving(sentinel, "Sentinel", client.ping)
    url = (
        f"redis+sentinel://:{primary.password}@127.0.0.1:{reserved_port()},127.0.0.1:{port}/queue/0"
    )
    children = site.start_all("podgroup", redis_url=url)
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    primary.stop()
    ns.pod("p", "g", "Running")
    ns.expect_group("g", "Running", running=1)
    assert replica.running
    assert all(primary.password not in child.output() for child in children)
