"""Validation, mutation and conversion, as a user of the real API server meets them."""

import json
from contextlib import closing

import pytest

from kubeshard.errors import KubeshardError
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.webhooks.rig import SITES, VALIDATING, Rig, pod, refusal, site, sites_in
from tests.engine.webhooks.sites import GROUP
from tests.support.installation import metric, wait_for_log
from tests.support.objects import Namespace

HELD = {"finalizers": ["example.com/a", "example.com/b"], "annotations": {"a": "b"}}


@pytest.fixture(scope="module")
def tenant(cluster):
    with Namespace(cluster) as namespace:
        yield namespace.name


@pytest.fixture(scope="module")
def rig(cluster, tenant):
    with Rig(cluster) as rig:
        rig.install()
        for name in ("invalid-up", "invalid-down"):  # from before there was a webhook
            cluster.call("POST", sites_in(tenant), site(name, metadata=HELD, replicas=99))
        rig.child = rig.replica()
        rig.wait_until_in_effect()
        yield rig


def test_kubectl_shows_the_authors_message(rig, tenant):
    with pytest.raises(KubeshardError, match=r"\(TooLarge\).*denied.*: 11 replicas are too many"):
        rig.apply(site("large", metadata={"namespace": tenant}, replicas=11))
    rig.apply(site("edited", metadata={"namespace": tenant}, host="a"))
    with pytest.raises(KubeshardError, match=r"(?s)\(BadRequest\).*: the host cannot change"):
        rig.apply(site("edited", metadata={"namespace": tenant}, host="b"))
    assert metric(rig.child, "kubeshard_webhook_seconds_count", outcome="refused") >= 2


def test_a_default_is_applied_and_nothing_else(rig, cluster, tenant):
    assert cluster.call("POST", sites_in(tenant), site("plain"))["spec"] == {"tier": "free"}
    paid = cluster.call("POST", sites_in(tenant), site("paid", tier="paid"))
    assert paid["spec"] == {"tier": "paid"}


def test_a_mutation_keeps_the_fields_that_the_view_does_not_declare(rig, cluster, tenant):
    nameless = pod("", app="web") | {"metadata": {"generateName": "web-", "labels": {"a": "b"}}}
    made = cluster.call("POST", f"/api/v1/namespaces/{tenant}/pods", nameless)
    [container] = made["spec"]["containers"]
    assert (container["image"], container["args"]) == ("mirror/app", ["--kept"])
    assert made["metadata"]["labels"] == {"a": "b", "example.com/mirrored": "yes"}


@pytest.mark.parametrize(("host", "kind"), [("crash", "KeyError"), ("false", "TypeError")])
def test_a_bug_refuses_the_request_and_only_the_log_has_its_text(rig, cluster, tenant, host, kind):
    error = refusal(cluster, "POST", sites_in(tenant), site("bug", host=host))
    assert (error.code, kind in str(error), "token" in str(error)) == (500, True, False)
    assert kind in wait_for_log(rig.child, f"raised {kind}")["exception"]


def test_a_review_that_hangs_holds_up_no_other(rig, cluster, tenant):
    with closing(rig.connect()) as connection:
        connection.request("POST", VALIDATE, review(object=site("stuck", host="hang")))
        wait_for_log(rig.child, "hanging")
        assert refusal(cluster, "POST", sites_in(tenant), site("next")) is None
    wait_for(
        lambda: metric(rig.child, "kubeshard_webhook_seconds_count", outcome="abandoned"),
        "the review to be counted as abandoned",
    )


def test_both_versions_of_a_stored_object_are_served(rig, cluster, tenant):
    old, new = sites_in(tenant, "v1"), sites_in(tenant)
    cluster.call("POST", old, site("both", "v1", domain="a.example", size=2, comment="hello"))
    assert cluster.call("GET", f"{new}/both")["spec"] == {
        "host": "a.example",
        "replicas": 2,
        "tier": "free",
    }
    cluster.call("PATCH", f"{new}/both", {"spec": {"replicas": 3}})
    listed = {each["metadata"]["name"]: each for each in cluster.call("GET", old)["items"]}
    assert listed["both"]["spec"] == {"domain": "a.example", "size": 3, "comment": "hello"}
    assert "too many" in str(refusal(cluster, "PATCH", f"{old}/both", {"spec": {"size": 11}}))


def test_an_edit_in_the_old_version_keeps_what_only_the_new_one_has(rig, cluster, tenant):
    old, new = (f"{sites_in(tenant, version)}/kept" for version in ("v1", "v2"))
    routes = [{"name": "a", "port": 1, "timeout": 5}, {"name": "b", "port": 2, "timeout": 6}]
    cluster.call("POST", sites_in(tenant), site("kept", tier="paid", routes=routes))
    cluster.call("PATCH", f"{new}/status", {"status": {"ready": 4}})
    edited = cluster.call("GET", old)
    edited["spec"] |= {"size": 2, "routes": [{"name": "c", "port": 3}, {"name": "b", "port": 9}]}
    cluster.call("PUT", old, edited)
    stored = cluster.call("GET", new)
    routes = [{"name": "c", "port": 3}, {"name": "b", "port": 9, "timeout": 6}]
    assert stored["spec"] == {"tier": "paid", "replicas": 2, "routes": routes}
    assert (stored["status"], stored["metadata"].get("annotations")) == ({"ready": 4}, None)


def test_removing_a_part_in_the_old_version_removes_that_and_no_more(rig, cluster, tenant):
    tls = {"secret": "a", "ciphers": "modern"}
    cluster.call("POST", sites_in(tenant), site("part", tier="paid", tls=tls))
    cluster.call("PATCH", f"{sites_in(tenant, 'v1')}/part", {"spec": {"tls": None}})
    assert cluster.call("GET", f"{sites_in(tenant)}/part")["spec"] == {"tier": "paid"}


def test_a_server_side_apply_can_move_to_the_new_version(rig, cluster, tenant):
    def apply(version, **spec):
        manifest = json.dumps(site("moved", version, tls={"secret": "a"}, **spec))
        cluster.kubectl("apply", "--server-side", "-n", tenant, "--filename=-", stdin=manifest)
        return cluster.call("GET", f"{sites_in(tenant)}/moved")["spec"]

    apply("v1", size=1)
    # Another manager keeps `tls`, which the API server then converts without its required field.
    cluster.call("PATCH", f"{sites_in(tenant, 'v1')}/moved", {"spec": {"tls": {"comment": "a"}}})
    assert apply("v2", replicas=2) == {"replicas": 2, "tier": "free", "tls": {"secret": "a"}}
    assert cluster.call("GET", f"{sites_in(tenant, 'v1')}/moved")["spec"]["tls"]["comment"] == "a"


def test_a_controllers_selector_chooses_what_is_reviewed(rig, cluster, tenant):
    path, selected = f"/api/v1/namespaces/{tenant}/serviceaccounts", {"team": "a", "rank": "2"}

    def create(labels):
        return refusal(cluster, "POST", path, {"metadata": {"generateName": "a", "labels": labels}})

    assert "it is selected" in str(create(selected))
    for change in ({"team": "c"}, {"exempt": ""}, {"rank": "1"}, {"rank": "high"}):
        assert create(selected | change) is None
    cluster.call("POST", path, {"metadata": {"name": "joins"}})
    joining = refusal(cluster, "PATCH", f"{path}/joins", {"metadata": {"labels": selected}})
    assert "it is selected" in str(joining)


@pytest.mark.parametrize(
    "text",
    ["{", json.dumps({f"{GROUP}/v1": {"original": {"spec": {"size": "x"}}, "returned": {}}})],
)
def test_a_damaged_annotation_does_not_make_the_list_fail(rig, cluster, tenant, text):
    metadata = {"annotations": {"kubeshard.dev/conversion": text}}
    cluster.call(
        "POST", sites_in(tenant), site(name := f"damaged-{len(text)}", metadata=metadata, host="a")
    )
    listed = cluster.call("GET", sites_in(tenant, "v1"))["items"]
    assert [each["spec"] for each in listed if each["metadata"]["name"] == name] == [
        {"domain": "a"}
    ]


def review(**request):
    kind = {"group": GROUP, "version": "v2", "kind": "Site"}
    whole = {"uid": "1", "kind": kind, "operation": "CREATE", "object": site("a")} | request
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "request": whole}).encode()


VALIDATE, CONVERT = "/validate/sites/site", f"/convert/sites.{GROUP}"
BAD_REVIEWS = {
    "no JSON": (VALIDATE, b"\xff{", 400, "no AdmissionReview"),
    "no request": (VALIDATE, b'{"apiVersion": "admission.k8s.io/v1"}', 400, "`request`"),
    "nested": (VALIDATE, b'{"a":' + b"[" * 100_000, 400, "no AdmissionReview"),
    "other kind": (VALIDATE, review(kind={"version": "v1", "kind": "Pod"}), 400, "only Site"),
    "no object": (VALIDATE, review(object=None), 200, "does not fit the view"),
    "wrong type": (VALIDATE, review(object=site("a", replicas="x")), 200, "$.spec.replicas"),
    "wrong path": (CONVERT, review(), 400, "no ConversionReview"),
    "unknown path": ("/", review(), 404, "no webhook"),
    "chunks": (VALIDATE, [b" " * (1 << 20)] * 17, 413, "at most 16 MiB"),
}


@pytest.mark.parametrize("case", BAD_REVIEWS)
def test_a_bad_review_is_refused_with_its_cause(rig, case):
    path, body, status, cause = BAD_REVIEWS[case]
    with closing(rig.connect()) as connection:
        connection.request("POST", path, body)
        answer = connection.getresponse()
        text = answer.read().decode()
    assert (answer.status, cause in text, '"allowed":true' in text) == (status, True, False), text


def test_an_oversized_review_is_refused_before_it_is_sent(rig):
    with closing(rig.connect()) as connection:
        connection.request("POST", VALIDATE, headers={"Content-Length": str(1 << 30)})
        assert connection.getresponse().status == 413


def test_a_temporary_webhook_does_not_register_beside_a_deployed_one(rig, cluster, tenant):
    child = rig.kubeshard(
        "webhook", "--temporary", controllers=SITES, kubeconfig=cluster.kubeconfig
    )
    rig.children.append(child)
    assert f"hooks.{rig.namespace} already calls" in wait_for_log(child, "registered")["event"]
    assert image_in(cluster, tenant) == "mirror/app"
    rig.stop(child)


def can_be_wound_down(cluster, path):
    cluster.call("PATCH", f"{path}/status", {"status": {"ready": 1}})
    cluster.call("PATCH", path, {"metadata": {"finalizers": ["example.com/a"]}})
    cluster.call("DELETE", path)
    assert refusal(cluster, "PATCH", path, {"spec": {"replicas": 98}})  # no way round the check
    cluster.call("PATCH", path, {"metadata": {"finalizers": None, "annotations": None}})
    return refusal(cluster, "GET", path).code == 404


def test_an_invalid_object_can_have_its_status_written_and_be_deleted(rig, cluster, tenant):
    assert can_be_wound_down(cluster, f"{sites_in(tenant)}/invalid-up")


def image_in(cluster, namespace, **labels):
    path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
    return cluster.call("POST", path, pod("a", **labels))["spec"]["containers"][0]["image"]


def test_only_kubeshards_own_pods_and_kube_system_are_passed_over(rig, cluster, tenant):
    ours = {"app.kubernetes.io/name": "kubeshard"}
    assert image_in(cluster, rig.namespace, **ours) == image_in(cluster, "kube-system") == "app"
    assert image_in(cluster, rig.namespace) == image_in(cluster, tenant, **ours) == "mirror/app"


def test_a_webhook_that_is_down_blocks_edits_but_nothing_vital(rig, cluster, tenant):
    """It comes last, as it stops the module's webhook."""
    cluster.call("POST", sites_in(tenant, "v1"), site("written-as-v1", "v1", HELD, size=1))
    rig.stop(rig.child)
    assert rig.child.process.returncode == 0
    assert cluster.call("GET", f"{VALIDATING}/hooks.{rig.namespace}")["webhooks"]
    for path, body in (
        (sites_in(tenant), site("a")),
        (f"/api/v1/namespaces/{tenant}/pods", pod("a")),
    ):
        assert "failed calling webhook" in str(refusal(cluster, "POST", path, body))
    assert image_in(cluster, rig.namespace) == image_in(cluster, "kube-system") == "app"
    assert can_be_wound_down(cluster, f"{sites_in(tenant)}/invalid-down")
    assert can_be_wound_down(cluster, f"{sites_in(tenant)}/written-as-v1")
