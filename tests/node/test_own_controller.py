"""Webhooks through their Service, and the official client's calls to a kubelet."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kubeshard.errors import ApiError
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import wait_for
from tests.node.release import PATIENCE
from tests.node.tools import run
from tests.node.workloads import idle_container
from tests.support.objects import becomes


@pytest.fixture(scope="module", autouse=True)
def installed(release):
    variables = environment(controllers=Path(__file__).with_name("sites.py"))
    release.helm("install", values=json.loads(run(*KUBESHARD, "chart-values", env=variables)))
    release.wait_until_ready()
    yield
    release.kubectl("delete", "crd", "sites.example.com")
    release.uninstall()
    assert release.kubectl("get", "validatingwebhookconfigurations", "--output=name") == ""


def path(ns, version="v2"):
    return f"/apis/example.com/{version}/namespaces/{ns.name}/sites"


def create(ns, host, query="?dryRun=All"):
    """The spec that the API server has admitted, or its refusal."""
    head = {"apiVersion": "example.com/v2", "kind": "Site", "metadata": {"name": "shop"}}
    try:
        return ns.server.call("POST", path(ns) + query, head | {"spec": {"host": host}})["spec"]
    except ApiError as error:
        return str(error)


def wait_for_admission(ns):
    becomes(lambda: create(ns, "good"), {"host": "good", "tier": "small"}, PATIENCE)


def test_admission_and_conversion_work_through_the_service(ns):
    wait_for_admission(ns)
    assert "choose another host" in create(ns, "bad")
    create(ns, "good", query="")
    assert ns.server.call("GET", f"{path(ns, 'v1')}/shop")["spec"] == {"domain": "good"}
    ns.server.call("DELETE", path(ns))


def test_no_review_fails_during_a_rollout_and_deleted_webhooks_come_back(release, ns):
    wait_for_admission(ns)
    release.kubectl("rollout", "restart", "deployment/kubeshard-webhook")
    with ThreadPoolExecutor() as threads:
        rollout = threads.submit(release.wait_until_ready)

        def review_until_rolled_out():
            assert create(ns, "good") == {"host": "good", "tier": "small"}
            return rollout.done()

        wait_for(review_until_rolled_out, "the rollout", PATIENCE)
        rollout.result()
    release.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=webhook")
    wait_for_admission(ns)


def test_a_reconcile_reads_a_pods_log_and_runs_a_command_in_it(ns):
    ns.pod("shop", containers=[idle_container(command=["sh", "-c", "echo hello; sleep 600"])])
    becomes(lambda: ns.status("pods", "shop")["phase"], "Running", PATIENCE)
    wait_for_admission(ns)
    create(ns, "good", query="")
    answers = {"log": "hello\n", "output": "TYPED\n", "code": "3"}
    becomes(lambda: ns.server.call("GET", f"{path(ns)}/shop").get("status"), {"answers": answers})
