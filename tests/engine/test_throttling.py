"""A 429 holds back its own kind, and the whole cluster only if that refuses everything."""

import time

import pytest

from kubeshard.errors import ApiError, KubeshardError
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.support.installation import WIDGETS, metric
from tests.support.objects import becomes

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def refusal(client, path):
    """The timeout is shorter than any Retry-After, so a request that is held back fails."""
    try:
        client.request("GET", path, timeout=0.9)
    except KubeshardError as error:
        return error
    return None


@pytest.fixture
def unconvertible(cluster):
    """The watches of two kinds whose conversion webhook is down."""
    group, paths = "broken.kubeshard.dev", []
    webhook = {
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{reserved_port()}"},
    }
    schema = {"openAPIV3Schema": {"type": "object"}}
    kinds = ("Left", "lefts"), ("Right", "rights")
    for kind, plural in kinds:
        versions = [
            {"name": name, "served": True, "storage": name == "v1", "schema": schema}
            for name in ("v1", "v2")
        ]
        names = {"kind": kind, "plural": plural}
        spec = {"group": group, "scope": "Cluster", "names": names, "versions": versions}
        cluster.call("POST", CRDS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")
        one = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "one"}}
        cluster.call("POST", f"/apis/{group}/v1/{plural}", one)
        conversion = {"strategy": "Webhook", "webhook": webhook}
        cluster.call("PATCH", f"{CRDS}/{plural}.{group}", {"spec": {"conversion": conversion}})
        paths.append(f"/apis/{group}/v2/{plural}?watch=true&resourceVersion=1&timeoutSeconds=1")
    yield paths
    for _, plural in kinds:
        conversion = {"strategy": "None", "webhook": None}
        cluster.call("PATCH", f"{CRDS}/{plural}.{group}", {"spec": {"conversion": conversion}})
        cluster.call("DELETE", f"{CRDS}/{plural}.{group}")


def test_kinds_whose_conversion_webhook_is_down_hold_back_no_other(cluster, unconvertible):
    def new_client():
        return find_clusters(str(cluster.kubeconfig))["main"]

    for path in unconvertible:
        wait_for(lambda path=path: "webhook" in str(refusal(new_client(), path)), "the breakage")
    client = new_client()
    assert [getattr(refusal(client, path), "code", 0) for path in unconvertible] == [429, 429]
    assert refusal(client, "/api/v1/namespaces/default") is None


def test_a_throttled_kind_is_not_asked_for_until_its_time(site, ns, proxy):
    client = find_clusters(site.through(proxy))["main"]
    proxy.fail("/widgets", 429)
    assert refusal(client, ns.path("widgets")).code == 429
    held_back = refusal(client, ns.path("widgets", "w", "status"))
    assert isinstance(held_back, ApiError)
    assert 0 < held_back.retry_after < 2
    assert refusal(client, ns.path("pods")) is None
    assert proxy.failed == 1
    proxy.fail(None)
    client.get(ns.path("widgets"))
    assert time.time() - proxy.failed_at[0] >= 2


def test_a_cluster_that_throttles_everything_is_sent_nothing(site, ns, proxy):
    client = find_clusters(site.through(proxy))["main"]
    proxy.fail(".", 429)
    for plural in ("widgets", "pods", "secrets", "configmaps", "podgroups"):
        assert refusal(client, ns.path(plural))
    assert proxy.failed == 2


def test_a_producer_follows_other_kinds_while_one_is_throttled(site, ns, proxy):
    site.launch("worker", "podgroup")
    proxy.fail("/widgets", 429, retry_after=60)
    through = {"kubeconfig": site.through(proxy), "watch_silence": 2}
    site.launch("producer", f"podgroup,{WIDGETS}", ready=False, **through)
    wait_for(lambda: proxy.failed, "the refusal")
    proxy.silence_open_connections()  # so that the other watches have to ask again
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    assert proxy.failed == 1


FETCHING = """
from kubeshard import Controller, Resource

class Widget(Resource, api="test.kubeshard.dev/v1"):
    pass

class ConfigMap(Resource, api="v1"):
    pass

fetching = Controller("fetching", Widget)

@fetching.reconcile
def fetch(widget, ctx):
    ctx.fetch(ConfigMap, "default/any")
"""


@pytest.mark.parametrize("kind", ["widgets", "configmaps"], ids=["its own", "another"])
def test_a_worker_serves_other_controllers_while_one_needs_a_throttled_kind(
    site, ns, proxy, tmp_path, kind
):
    (tmp_path / "fetching.py").write_text(FETCHING)
    controllers = f"podgroup,{WIDGETS if kind == 'widgets' else tmp_path / 'fetching.py'}"
    for index in range(20):
        ns.widget(f"w{index}", value=1)
    producer = site.launch("producer", controllers)
    becomes(lambda: metric(producer, "workqueue_depth"), 20)
    proxy.fail(f"/{kind}", 429, retry_after=50)
    worker = site.launch(
        "worker", controllers, kubeconfig=site.through(proxy), concurrency=1, pass_timeout=60
    )
    wait_for(lambda: proxy.failed, "the refusal")
    for name in "abc":
        ns.group(name, 1)
        ns.expect_group(name, "Pending")
    assert (proxy.failed, metric(worker, "kubeshard_cluster_parked")) == (1, 0)
    becomes(lambda: metric(producer, "workqueue_depth") >= 15, True)  # they wait in Redis
