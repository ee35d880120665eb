"""The commands, as a user runs them."""

import contextlib
import json
import os
import pickle
import pty
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from socket import create_server
from urllib.request import Request

import psutil
import pytest
import yaml

from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.engine.test_workers import Touch, failed_jobs
from tests.support.installation import WIDGETS, http, logged, metric
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import ROOT, Audit


def all_ended(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    becomes(lambda: [process for process in processes if alive(process)], [])


@pytest.mark.parametrize(
    ("arguments", "kinds"),
    [
        (
            [],
            [
                "ElasticQuota",
                "FloatingIPPool",
                "KubeCluster",
                "NodeDNSRecordSet",
                "PodGroup",
                "ClusterCachedResource",
                "CachedObject",
            ],
        ),
        (["--controllers", "podgroup"], ["PodGroup"]),
    ],
)
def test_crds_prints_those_of_the_chosen_controllers(arguments, kinds):
    printed = subprocess.check_output([*KUBESHARD, "crds", *arguments], env=environment())
    assert [crd["spec"]["names"]["kind"] for crd in yaml.safe_load_all(printed)] == kinds


def test_the_demo_checks_itself_without_a_terminal_and_ignores_the_users_settings(site):
    audit = Audit(site.server)
    before = Path(site.kubeconfig).read_bytes()
    demo = site.launch("demo", "nonsense", ready=False, shard_count=3)
    assert demo.process.wait(120) == 0, demo.output()
    assert re.search(r"render .*Finished", demo.output())
    assert "Every status is as expected." in demo.output()
    assert audit.requests("get", "list", "watch") == []
    assert Path(site.kubeconfig).read_bytes() == before
    assert site.client.keys() == [f"{PREFIX}meta".encode()]


def test_the_demo_on_a_terminal_shows_its_addresses_and_ctrl_c_leaves_nothing(tmp_path):
    reader, terminal = pty.openpty()
    variables = environment() | {"TERM": "xterm", "COLUMNS": "120", "TMPDIR": str(tmp_path)}
    demo = subprocess.Popen([*KUBESHARD, "demo"], stdout=terminal, stderr=terminal, env=variables)
    os.close(terminal)
    screen = bytearray()

    def read():
        with contextlib.suppress(OSError):  # which is how a terminal says that it is closed
            while data := os.read(reader, 65536):
                screen.extend(data)

    threading.Thread(target=read, daemon=True).start()
    try:
        wait_for(lambda: b"Two of the three" in screen, "the second step", timeout=90)
        text = screen.decode(errors="replace")
        assert http(re.search(r"http://127.0.0.1:(\d+)/", text)[1], "/")[0] == 200
        kubectl = shlex.split(re.search(r"  (\S+kubectl .*)\r", text)[1])
        assert re.search(r"search +Pending", subprocess.check_output(kubectl, text=True))
        status = shlex.split(re.search(r"  (.* status --redis-url .*)\r", text)[1])
        assert "Producers: 1" in subprocess.check_output(status, env=variables, text=True)
        children = psutil.Process(demo.pid).children(recursive=True)
        assert len(children) == 8
        demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0
    finally:
        demo.kill()
    all_ended(children)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_run_starts_a_private_redis_and_leaves_nothing(site, ns, ending):
    run = site.kubeshard(
        "run", "--workers", "2", controllers="podgroup", kubeconfig=site.kubeconfig
    )
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    becomes(lambda: len(logged(run, "started")), 3)
    children = psutil.Process(run.process.pid).children()
    assert len(children) == 4
    run.process.send_signal(ending)
    assert run.process.wait(30) == (0 if ending == signal.SIGINT else -ending)
    all_ended(children)


def test_services_run_without_per_thread_heaps_unless_the_user_says_otherwise(site):
    site.forks = False

    def tunables(role):
        return psutil.Process(site.launch(role, "podgroup").process.pid).environ()["GLIBC_TUNABLES"]

    assert all(
        tunables(role).startswith("glibc.malloc.arena_max=1") for role in ("producer", "worker")
    )
    site.variables["GLIBC_TUNABLES"] = "glibc.malloc.arena_max=4"
    assert tunables("worker") == "glibc.malloc.arena_max=4"


def two_free_ports():
    for port in range(20_000, 30_000, 2):  # below those that outgoing connections take
        with (
            contextlib.suppress(OSError),
            create_server(("127.0.0.1", port)),
            create_server(("127.0.0.1", port + 1)),
        ):
            return port
    raise AssertionError("no two ports in a row are free")


def test_honcho_runs_the_procfile(site, ns, monkeypatch):
    programs, port = Path(sys.executable).parent, reserved_port()
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    honcho = site.start(
        "honcho",
        *(programs / "honcho", "--procfile", ROOT / "Procfile", "--env", os.devnull, "start"),
        controllers="podgroup",
        kubeconfig=site.kubeconfig,
        redis_url=site.redis_server.url,
        dashboard_port=port,
        http_host="127.0.0.1",
        http_port=(health := two_free_ports()),
    )
    try:
        ns.group("g", 1)
        ns.expect_group("g", "Pending")
        becomes(lambda: http(port, "/")[0], 200)
        assert [http(each, "/healthz")[0] for each in (health, health + 1)] == [200, 200]
        children = psutil.Process(honcho.process.pid).children(recursive=True)
    finally:
        honcho.process.send_signal(signal.SIGINT)
        honcho.process.wait(30)
    all_ended(children)
    assert "Traceback" not in honcho.output()


def test_metrics_count_what_happened(site, ns):
    producer, worker = site.start_all("podgroup")
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    site.wait_until_idle()
    assert metric(worker, "controller_runtime_reconcile_total", result="success") == 2
    assert metric(worker, "controller_runtime_reconcile_time_seconds_count") == 2
    assert metric(worker, "rest_client_requests_total", method="PATCH", code="200") == 1
    assert metric(producer, "kubeshard_watch_lists_total", cluster="main") == 2
    assert [http(each.port, "/healthz") for each in (producer, worker)] == [(200, "ok\n")] * 2


def test_the_dashboard_shows_a_failing_key_and_requeues_it(site, ns, tmp_path):
    site.start_all(WIDGETS)
    port, gate, trace = reserved_port(), tmp_path / "gate", tmp_path / "trace"
    dashboard = site.kubeshard("dashboard", redis_url=site.redis_server.url, dashboard_port=port)
    gate.touch()
    ns.widget("w", value=1, failsWhile=str(gate))
    [job] = wait_for(lambda: failed_jobs(site), "the failure")
    becomes(lambda: http(port, "/")[0], 200)
    # Far enough into its backoff that only the button can bring it back.
    key = f"main\twidget\t{ns.name}/w"
    site.client.hincrby(f"{PREFIX}failures", key, 30)
    wait_for(
        lambda: (
            (site.client.zscore(f"{PREFIX}timers", f"retry\t{key}") or 0) > time.time() * 1000 + 9e5
        ),
        "a long backoff",
    )
    gate.unlink()

    assert len(json.loads(http(port, "/0/data/queues.json")[1])["queues"]) == 16
    assert len(json.loads(http(port, "/0/data/workers.json")[1])["workers"]) == 1
    [shown] = json.loads(http(port, f"/0/data/jobs/{job.origin}/failed/8/asc/1.json")[1])["jobs"]
    assert shown["description"] == f"reconcile widget {ns.name}/w in main"
    assert "RuntimeError" in shown["exc_info"]
    assert site.redis_server.password not in http(port, "/")[1]
    listening = psutil.Process(dashboard.process.pid).net_connections()
    assert [each.laddr.ip for each in listening if each.status == "LISTEN"] == ["127.0.0.1"]

    def requeue(**headers):
        url = f"http://127.0.0.1:{port}/job/{job.id}/requeue"
        return http(port, "", Request(url, b"", headers))[0]

    site.client.hset(job.key, "meta", pickle.dumps(Touch(trace)))
    assert requeue(Origin="https://example.com") == requeue(Host="example.com") == 403
    assert requeue() == 200
    ns.expect_widget("w", value=1)
    assert not trace.exists()
    becomes(lambda: failed_jobs(site), [])
