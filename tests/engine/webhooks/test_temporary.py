"""`kubeshard run` and the pytest fixture register webhooks that can be reached, and remove them."""

import pytest

from kubeshard.errors import KubeshardError
from kubeshard_cli.sandbox.playground import Playground
from kubeshard_cli.sandbox.waiting import reserved_port
from tests.engine.webhooks.rig import CRD, SITES, Rig, refusal, registered, site, sites_in
from tests.support.installation import logged, wait_for_log


@pytest.fixture
def rig(cluster):
    with Rig(cluster) as rig:
        rig.settings = {}
        yield rig


def run(rig, **settings):
    rig.install()
    redis_url, kubeconfig = rig.redis_server.url, rig.server.kubeconfig
    child = rig.kubeshard(
        "run", controllers=SITES, kubeconfig=kubeconfig, redis_url=redis_url, **settings
    )
    rig.children.append(child)
    return child


def test_run_registers_for_its_namespaces_alone_and_leaves_nothing_behind(rig, cluster, ns):
    child = run(rig, namespaces=rig.namespace)
    wait_for_log(child, "the webhooks are registered")
    large = site("large", replicas=11)
    assert refusal(cluster, "POST", sites_in(rig.namespace), large).reason == "TooLarge"
    assert cluster.call("POST", sites_in(ns.name), large)["spec"] == {"replicas": 11}
    rig.wait_until_converting()
    assert cluster.call("GET", f"{sites_in(ns.name, 'v1')}/large")["spec"] == {"size": 11}
    rig.stop(child)
    assert (child.process.returncode, registered(cluster)) == (0, [])
    assert list(cluster.call("GET", CRD)["spec"]["conversion"]["webhook"]["clientConfig"]) == [
        "service"
    ]


def test_the_webhooks_are_removed_even_if_run_is_killed(rig, cluster):
    child = run(rig)
    wait_for_log(child, "the webhooks are registered")
    child.kill()
    wait_for_log(child, "webhook stopped")
    assert registered(cluster) == []


def test_run_says_once_that_it_cannot_be_reached_and_goes_on(rig, cluster):
    nobody = f"https://127.0.0.1:{reserved_port()}"
    child = run(rig, webhook_url=nobody, webhook_port=reserved_port(), http_host="127.0.0.1")
    line = wait_for_log(child, "not registered")
    assert "connection refused" in line["event"] and "--webhook-url" in line["event"]
    assert registered(cluster) == []
    rig.apply(site("large", replicas=11))
    rig.wait_for(lambda: rig.get("site", "large").get("status") == {"ready": 11}, "the reconcile")
    rig.stop(child)
    assert logged(child, "registered") == [line]


def test_the_fixture_has_the_webhooks_in_effect_for_one_test(rig, cluster):
    with Playground(cluster) as kubeshard:
        kubeshard.stop(*kubeshard.run(SITES))
        kubeshard.run(SITES)  # as a test of a restart would
        with pytest.raises(KubeshardError, match="too many"):
            kubeshard.apply(site("large", replicas=11))
        kubeshard.apply(site("old", "v1", size=2))
        kubeshard.settle()
        [stored] = cluster.call("GET", sites_in(kubeshard.namespace))["items"]
        assert (stored["spec"], stored["status"]) == ({"replicas": 2, "tier": "free"}, {"ready": 2})
    assert registered(cluster) == cluster.call("GET", sites_in(kubeshard.namespace))["items"] == []
