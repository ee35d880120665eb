"""What the chart renders."""

import subprocess

import pytest
import yaml

from helm.generate import FOLDER, generated
from kubeshard_cli.children import KUBESHARD, environment
from tests.support.chart import grants, helm, render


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
        ("kubecluster", {"gang-scheduler-name": "Volcano"}),
        ("kubecluster", {"gang-scheduler-name": "coscheduler"}),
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
    rendered = grants(render(controllers=[controller], settings=settings))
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


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"controllers": []}, "choose what to run"),
        ({"controllers": ["podgroups"]}, "unknown controller podgroups"),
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
