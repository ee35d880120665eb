"""The built image under the `restricted` level, with every controller that needs no cloud."""

import json
import re
from base64 import b64decode, b64encode
from pathlib import Path
from urllib.request import Request

import pytest

from kubeshard import Quantity
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.node.images import CURRENT
from tests.node.release import PATIENCE
from tests.node.workloads import (
    continuous_change,
    expect_a_group_to_run,
    expect_phase,
    idle_container,
)
from tests.support.hub import Publication, copies
from tests.support.installation import http
from tests.support.objects import becomes

VALUES = {
    "controllers": ["podgroup", "elasticquota", "kubecluster", "workloads", "replication"],
    "settings": {"slurm-init-image": "none", "publish": "configmaps"},
    "dashboard": {"enabled": True},
    "webhook": {"validateSpecs": True},
}


@pytest.fixture(scope="module", autouse=True)
def installed(release):
    release.helm("install", values=VALUES)
    release.wait_until_ready()


def test_statuses_follow_pods_that_really_run(release, ns):
    ns.create("elasticquotas", "quota")
    ns.group("gang", 2)
    expect_phase(ns, "gang", "Pending")
    main = idle_container(
        command=["sh", "-c", "until [ -e /done ]; do sleep 1; done"],
        resources={"requests": {"cpu": "10m"}},
    )
    for name in ("a", "b"):
        ns.pod(name, "gang", containers=[main], restartPolicy="Never")
    expect_phase(ns, "gang", "Running")
    ns.expect_used("quota", {"cpu": "20m"})
    wait_for(lambda: "kubeshard-worker" in release.kubeshard("workloads"), "its own Deployment")
    for name in ("a", "b"):
        ns.server.kubectl("exec", "--namespace", ns.name, name, "--", "touch", "/done")
    expect_phase(ns, "gang", "Finished")


def test_a_published_object_is_copied(release, ns):
    ns.create("configmaps", "published", data={"a": "b"})
    publication = Publication(ns.server, "maps", "configmaps", names=["published"])
    becomes(lambda: list(copies(ns.server)), ["in-cluster/published"])
    publication.delete()
    assert json.loads(release.kubeshard("status", "--json"))["problems"] == []


def test_a_pod_that_is_deleted_while_it_starts_stops_at_once(ns):
    slow = "import time; print('importing'); time.sleep(600)"
    script = f'echo "{slow}" > /tmp/slow.py; exec kubeshard worker --controllers /tmp/slow.py'
    main = {"name": "main", "image": CURRENT, "command": ["sh", "-c", script]}
    ns.pod("slow", containers=[main], terminationGracePeriodSeconds=600)
    becomes(lambda: ns.status("pods", "slow")["phase"], "Running", PATIENCE)
    becomes(lambda: ns.server.kubectl("logs", "-n", ns.name, "slow"), "importing\n", PATIENCE)
    ns.delete("pods", "slow")
    becomes(lambda: ns.items("pods"), [])


def test_the_dashboard_answers_through_a_forwarded_port(node, release):
    port = reserved_port()
    forward = ("port-forward", "-n", release.namespace, "svc/kubeshard-dashboard", f"{port}:9181")
    child = node.start("port-forward", *node.server.kubectl_command(), *forward)
    wait_for(lambda: "Forwarding" in child.output(), "the forwarded port")
    [secret] = release.items("secrets", "dashboard")
    login = b64encode(b"anyone:" + b64decode(secret["data"]["password"])).decode()
    page = Request(f"http://127.0.0.1:{port}/", headers={"Authorization": f"Basic {login}"})
    assert (http(port, "/")[0], http(port, "/", page)[0]) == (401, 200)
    child.kill()


def test_the_default_resources_and_probes_fit_what_the_processes_use(release):
    for pod in release.pods():
        name, resources = pod["metadata"]["name"], pod["spec"]["containers"][0]["resources"]
        status = release.kubectl("exec", name, "--", "cat", "/proc/1/status")
        peak = Quantity.parse(re.search(r"VmHWM:\s*(\d+)", status)[1] + "Ki")
        print(name, "has used at most", peak, "and requests", resources["requests"])
        assert peak <= Quantity.parse(resources["requests"]["memory"])
    # Valkey has no startup probe, as it listens at once. Its first probe may still come earlier.
    events = [e for e in release.items("events") if "valkey" not in e["involvedObject"]["name"]]
    assert [e["message"] for e in events if e["message"].startswith("Liveness")] == []
    assert release.restarts() == {}


def test_a_projected_token_that_rotates_is_read_again(node, release, ns):
    """The kubelet would renew it after most of an hour. It does so at once when it restarts."""
    pods = release.pods("producer") + release.pods("worker")

    def tokens():
        files = "/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~projected"
        folders = [Path(files.format(**pod["metadata"])) for pod in pods]
        return {file.read_text() for each in folders for file in each.glob("kube-api-*/token")}

    def is_accepted(token):
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        review = node.server.call("POST", path, {"spec": {"token": token}})
        return review["status"].get("authenticated")

    old = tokens()
    assert len(old) == len(pods)
    for account in ("kubeshard-producer", "kubeshard-worker"):  # this revokes their tokens
        release.kubectl("delete", "serviceaccount", account)
        release.kubectl("create", "serviceaccount", account)
    wait_for(lambda: not any(map(is_accepted, old)), "the old tokens to be refused")
    node.restart_kubelet()
    wait_for(lambda: not tokens() & old, "new tokens", PATIENCE)
    expect_a_group_to_run(ns, "afterwards")
    release.wait_until_ready()
    assert release.restarts() == {}


@pytest.mark.parametrize("component", ["producer", "worker", "valkey"])
def test_deleted_pods_heal_by_themselves(release, ns, component):
    with continuous_change(ns):
        release.kubectl("delete", "pods", f"--selector=app.kubernetes.io/component={component}")
        release.wait_until_ready()
    expect_a_group_to_run(ns, "afterwards")
    assert release.restarts() == {}
