"""What the chart renders."""

import subprocess

import pytest
import yaml

from helm.generate import FOLDER, generated
from kubeshard_cli.children import KUBESHARD, environment
from tests.support.chart import grants, helm, render

GIVEN = {"password": "so-that-no-job-makes-one"}


def named(manifests, kind, suffix=""):
    return [m for m in manifests if m["kind"] == kind and m["metadata"]["name"].endswith(suffix)]


def pod_of(manifests, component):
    return named(manifests, "Deployment", component)[0]["spec"]["template"]["spec"]


def variables(manifests, component):
    given = pod_of(manifests, component)["containers"][0]["env"]
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in given}


def test_the_generated_files_are_current():
    assert dict(generated()) == {path: path.read_text() for path in FOLDER.iterdir()}, "make chart"


@pytest.mark.parametrize(
    ("controller", "settings"),
    [
        ("podgroup", {}),
        ("kubecluster", {"gang-scheduler-name": "Volcano", "slurm-init-image": "none"}),
        ("kubecluster", {"gang-scheduler-name": "coscheduler", "pbspro-init-image": "a/b:1"}),
        ("replication", {"publish": "pods@a, x:y:secrets@b=full,jobs.batch@a,jobs.batch@b"}),
        ("replication", {"publish": "*@a,pods@b", "identity-namespace": "keys"}),
    ],
)
def test_the_roles_are_those_that_the_controller_declares(controller, settings):
    given = environment(
        controllers=controller, **{k.replace("-", "_"): v for k, v in settings.items()}
    )
    declared = [
        manifest
        for flags in ([], ["--for-hub"])
        for manifest in yaml.safe_load_all(
            subprocess.check_output([*KUBESHARD, "rbac", *flags], env=given)
        )
    ]
    rendered = grants(render(controllers=[controller], settings=settings, valkey=GIVEN))
    assert rendered == grants(declared)
    assert {verb for role, *_, verb in rendered if role == "producer"} == {"get", "list", "watch"}


def test_a_fleet_on_an_external_redis_needs_nothing_of_this_cluster():
    manifests = render(
        controllers=["replication"],
        redis={"existingSecret": "redis"},
        fleet={"secrets": ["eu", "us"], "producerSecrets": ["readers"], "inCluster": False},
        settings={"hub": "$(HOME): 'x'", "cluster-qps": 1000000},
    )
    kinds = {"Deployment", "Service", "ServiceAccount", "PodDisruptionBudget"}
    assert {each["kind"] for each in manifests} == kinds
    worker = variables(manifests, "worker")
    assert worker["KUBESHARD_REDIS_URL"] == {"secretKeyRef": {"name": "redis", "key": "url"}}
    assert (worker["KUBESHARD_HUB"], worker["KUBESHARD_CLUSTER_QPS"]) == (
        "$$(HOME): 'x'",
        "1000000",
    )
    for component, secrets in (("worker", ["eu", "us"]), ("producer", ["readers"])):
        sources = pod_of(manifests, component)["volumes"][1]["projected"]["sources"]
        assert [source["secret"]["name"] for source in sources] == secrets


@pytest.mark.parametrize(
    ("mode", "kind"), [("keda", "ScaledObject"), ("hpa", "HorizontalPodAutoscaler")]
)
def test_an_autoscaler_takes_over_the_number_of_workers(mode, kind):
    manifests = render(controllers=["podgroup"], autoscaling={"mode": mode})
    [worker], [scaler] = named(manifests, "Deployment", "worker"), named(manifests, kind)
    assert "replicas" not in worker["spec"]
    assert scaler["spec"]["scaleTargetRef"]["name"] == worker["metadata"]["name"]


def test_monitoring_objects_carry_the_labels_that_select_them():
    wanted = {
        "serviceMonitor": True,
        "alerts": True,
        "grafanaDashboard": True,
        "labels": {"a": "b"},
    }
    manifests = render(controllers=["podgroup"], monitoring=wanted)
    for kind in ("ServiceMonitor", "PrometheusRule", "ConfigMap"):
        assert named(manifests, kind)[0]["metadata"]["labels"]["a"] == "b"
    assert "{{ $labels.cluster }}" in str(named(manifests, "PrometheusRule"))


EVERYTHING = {
    "controllers": ["podgroup", "replication", "floatingippool"],
    "webhook": {"validateSpecs": True},
    "dashboard": {"enabled": True},
    "autoscaling": {"mode": "hpa"},
    "monitoring": {"serviceMonitor": True, "alerts": True, "grafanaDashboard": True},
}


def test_renders_without_a_cluster_are_identical_and_hold_no_password():
    manifests = render(**EVERYTHING)
    assert manifests == render(**EVERYTHING)
    assert [secret.get("data") for secret in named(manifests, "Secret")] == [None] * 3
    [rule] = named(manifests, "Role", "passwords")[0]["rules"]
    assert rule["resourceNames"] == ["ks-kubeshard-dashboard", "ks-kubeshard-valkey"]
    assert not named(render(controllers=["podgroup"], valkey=GIVEN), "Job")


def test_every_object_has_the_recommended_labels():
    wanted = {f"app.kubernetes.io/{label}" for label in ("name", "instance", "component")}
    assert [
        (each["kind"], each["metadata"]["name"])
        for each in render(**EVERYTHING)
        if not wanted <= each["metadata"].get("labels", {}).keys()
    ] == []


def test_on_openshift_the_cluster_chooses_the_user_and_group():
    manifests = render("--api-versions=security.openshift.io/v1", **EVERYTHING)
    for each in named(manifests, "Deployment") + named(manifests, "Job"):
        context = each["spec"]["template"]["spec"]["securityContext"]
        assert context == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"controllers": []}, "choose what to run"),
        ({"controllers": ["podgroups"]}, "unknown controller podgroups"),
        ({"controllers": ["kubecluster"]}, "set settings.slurm-init-image"),
        (
            {
                "controllers": ["kubecluster"],
                "settings": {"enable-scheme": "Slurm, pbspro", "slurm-init-image": "none"},
            },
            "set settings.pbspro-init-image",
        ),
        ({"worker": {"replica": 3}}, "replica"),
        ({"settings": {"redis-url": "redis://:password@host"}}, "redis-url"),
        ({"valkey": {"password": "with a\nnew line"}}, "password"),
        ({"fleet": {"inCluster": False}}, "no cluster to serve"),
        ({"controllers": ["replication"], "fleet": {"inCluster": False, "secrets": ["a"]}}, "hub"),
    ],
)
def test_bad_values_are_named(values, message):
    result = helm(
        "template", "--kube-version=1.34.3", values={"controllers": ["podgroup"]} | values
    )
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
