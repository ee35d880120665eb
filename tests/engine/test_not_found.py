"""Which 404s mean that an object is gone, or that its kind is not served."""

import json
import subprocess

import pytest

from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.api_server import ADMIN
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import WIDGETS, logged, metric
from tests.support.objects import becomes
from tests.support.servers import Audit

API = "test.kubeshard.dev/v1"


@pytest.fixture
def kubeconfig(cluster, proxy, tmp_path):
    (tmp_path / "config").write_text(json.dumps(cluster.config(ADMIN, proxy.port)))
    return str(tmp_path / "config")


@pytest.fixture
def client(kubeconfig):
    return find_clusters(kubeconfig)["main"]


@pytest.mark.parametrize(
    ("method", "path", "reason"),
    [
        ("GET", "/api/v1/namespaces/absent", "NotFound"),
        ("GET", "/api/v1/namespaces/absent/status", "NotFound"),
        ("GET", "/api/v1/namespaces/absent/pods/absent", "NotFound"),
        ("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab", "NotFound"),
        ("DELETE", f"/apis/{API}/namespaces/NS/widgets/absent", "NotFound"),
        ("GET", f"/apis/{API}/namespaces/NS/widgets/absent/status", "NotFound"),
        ("POST", "/api/v1/namespaces/absent/configmaps", "NamespaceNotFound"),
        ("GET", f"/apis/{API}/namespaces/NS/widgets/w/scale", "NotServed"),
        ("GET", f"/apis/{API}/widgets/w", "NotServed"),
        ("GET", f"/apis/{API}/others", "NotServed"),
        ("GET", "/apis/test.kubeshard.dev/v2/namespaces/NS/widgets/w", "NotServed"),
        ("GET", "/apis/absent.kubeshard.dev/v1/others", "NotServed"),
        ("GET", "/api/v1/others", "NotServed"),
        ("GET", "/api/v2/pods", "NotServed"),
    ],
)
def test_the_reason_says_what_the_api_server_lacks(client, ns, method, path, reason):
    ns.widget("w")
    body = {"metadata": {"name": "new"}} if method == "POST" else None
    with pytest.raises(ApiError) as failure:
        client.request(method, path.replace("NS", ns.name), body)
    assert (failure.value.code, failure.value.reason) == (404, reason)


def test_a_read_gives_none_only_for_what_cannot_exist(client, ns):
    ns.widget("w")
    assert client.read(API, "Widget", f"{ns.name}/absent") is None
    assert client.read("absent.kubeshard.dev/v1", "Widget", f"{ns.name}/w") is None
    with pytest.raises(ApiError, match="does not serve Widget"):
        client.read("test.kubeshard.dev/v2", "Widget", f"{ns.name}/w")


def status(**details):
    return json.dumps({"kind": "Status", "reason": "NotFound", "details": details}).encode()


@pytest.mark.parametrize(
    "body",
    [None, b"<h1>Not Found</h1>", status(), status(kind="clusters", name="c-1")],
    ids=["plain", "a page", "a Status", "a Status for the proxy's own object"],
)
@pytest.mark.parametrize("requests", [".", "/widgets", "/apis/test", "/apis"])
def test_a_proxys_404_is_an_outage_and_is_not_remembered(client, proxy, ns, requests, body):
    ns.widget("w")
    proxy.fail(requests, 404, body)
    with pytest.raises(ClusterUnavailable, match=r"answered 404.*proxy"):
        client.read(API, "Widget", f"{ns.name}/w")
    for path in (ns.path("widgets"), ns.path("widgets", "w", "status")):
        with pytest.raises(ClusterUnavailable, match=r"answered 404.*proxy"):
            client.get(path)
    proxy.fail(None)
    assert client.read(API, "Widget", f"{ns.name}/w")


@pytest.mark.parametrize(
    ("command", "requests"),
    [
        ("owner widget/w --namespace NS", "/widgets"),
        ("owner widget/w --namespace NS", "/apis/test"),
        ("clear-finalizers --controllers replication", "/apis/cache"),
        ("workloads --vpa", "."),
        ("copies configmaps", "/apis/kubeshard"),
    ],
)
def test_a_command_reports_a_proxys_404_and_concludes_nothing(
    kubeconfig, proxy, ns, command, requests
):
    ns.widget("w")
    proxy.fail(requests, 404)
    result = subprocess.run(
        [*KUBESHARD, *command.replace("NS", ns.name).split()],
        env=environment(kubeconfig=kubeconfig),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "any proxy in front of the API server" in result.stderr


def test_a_watch_that_meets_a_proxys_404_keeps_its_cache(site, ns, proxy):
    producer = site.launch("producer", WIDGETS, kubeconfig=site.through(proxy), watch_silence=2)
    site.launch("worker", WIDGETS)
    audit = Audit(site.server)
    proxy.fail("/widgets", 404)
    wait_for(lambda: proxy.failed > 2, "several tries")
    assert metric(producer, "kubeshard_watch_up") == 0
    ns.widget("w", value=1)
    proxy.fail(None)
    ns.expect_widget("w", value=1)
    becomes(lambda: len(logged(producer, "answered 404")), 1)
    assert audit.listings() == []
