import pytest

from kubeshard import ApiError
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.objects import Namespace, becomes, container
from tests.support.servers import WRITES, Audit

pytestmark = pytest.mark.usefixtures("scheduling")


def quota(ns, name="q", **spec):
    ns.create("elasticquotas", name, spec=spec)


def running(ns, name, **requests):
    ns.pod(name, phase="Running", containers=[container(**requests)])


def test_only_running_pods_of_the_namespace_count(cluster, ns):
    quota(ns, min={"cpu": 1}, max={"memory": "1Gi", "example.com/gpu": 2})
    ns.expect_used("q", {"cpu": "0", "memory": "0", "example.com/gpu": "0"})
    for phase in ("Pending", "Succeeded", "Failed", "Unknown"):
        ns.pod(phase.lower(), phase=phase, containers=[container(cpu="7")])
    with Namespace(cluster) as other:
        running(other, "elsewhere", cpu="7")
        running(ns, "a", cpu="250m", memory="1Gi")
        running(ns, "b", cpu="1", memory="512Mi")
        ns.expect_used("q", {"cpu": "1250m", "memory": "1536Mi", "example.com/gpu": "0"})
    ns.set_status("pods", "b", phase="Succeeded")
    ns.expect_used("q", {"cpu": "250m", "memory": "1Gi", "example.com/gpu": "0"})


def test_keys_come_and_go_with_the_spec_and_the_pods(ns):
    quota(ns, max={"cpu": 1})
    running(ns, "p", **{"memory": "1Mi", "ephemeral-storage": "0"})
    ns.expect_used("q", {"cpu": "0", "memory": "1Mi", "ephemeral-storage": "0"})
    ns.delete("pods", "p")
    ns.expect_used("q", {"cpu": "0"})
    ns.patch("elasticquotas", "q", spec={"max": None})
    ns.expect_used("q", None)


@pytest.mark.parametrize(
    ("spec", "used"),
    [
        pytest.param(
            {
                "initContainers": [
                    container("a", cpu="200m", sidecar=True),
                    container("b", cpu="900m"),
                    container("c", cpu="100m", sidecar=True),
                ],
                "containers": [container(cpu="500m")],
                "runtimeClassName": "heavy",
            },
            {"cpu": "1150m"},
            id="peak with earlier sidecars, plus overhead",
        ),
        pytest.param(
            {
                "initContainers": [
                    container("a", cpu="300m", memory="2Gi"),
                    container("b", cpu="100m", sidecar=True),
                ],
                "containers": [container("c", cpu="500m", memory="1Gi"), container("d", cpu="1")],
            },
            {"cpu": "1600m", "memory": "2Gi"},
            id="each resource by itself",
        ),
        pytest.param(
            {
                "resources": {"requests": {"cpu": "2", "memory": "1Gi"}},
                "containers": [container(cpu="500m", **{"ephemeral-storage": "1G"})],
                "runtimeClassName": "heavy",
            },
            {"cpu": "2050m", "memory": "1Gi", "ephemeral-storage": "1G"},
            id="pod-level requests replace the containers'",
        ),
    ],
)
def test_pods_are_sized_as_kubernetes_sizes_them(cluster, ns, spec, used):
    heavy = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, "
    cluster.kubectl(
        "apply", "-f", "-", stdin=f"---\n{heavy}handler: x, overhead: {{podFixed: {{cpu: 50m}}}}}}"
    )
    quota(ns)
    ns.pod("p", phase="Running", **spec)
    ns.expect_used("q", used)


def test_every_quota_of_a_namespace_gets_the_total(ns):
    quota(ns, "one", max={"memory": "1Gi"})
    quota(ns, "two", max={"pods": 5})
    running(ns, "p", cpu="3")
    ns.expect_used("one", {"cpu": "3", "memory": "0"})
    ns.expect_used("two", {"cpu": "3", "pods": "0"})


@pytest.mark.parametrize("sizes", [("1Gi", "1G"), ("1G", "1Gi")])
def test_mixed_notations_add_up_in_decimal(ns, sizes):
    for name, size in zip("ab", sizes, strict=True):
        running(ns, name, memory=size)
    quota(ns)
    ns.expect_used("q", {"memory": "2073741824"})


def test_an_equal_value_in_another_notation_is_left_alone(scheduling, ns):
    running(ns, "p", memory="1Gi")
    quota(ns)
    ns.expect_used("q", {"memory": "1Gi"})
    becomes(lambda: len(ns.items("events")), 1)
    scheduling.settle()
    audit = Audit(ns.server)
    ns.set_status("elasticquotas", "q", used={"memory": 1073741824})
    scheduling.settle()
    assert audit.requests(*WRITES, namespace=ns.name) == []


def test_the_synced_event_names_the_quota_and_counts_the_writes(scheduling, ns):
    audit = Audit(ns.server)
    quota(ns, max={"cpu": 1})
    for count in range(1, 4):
        running(ns, f"p{count}", cpu="1")
        ns.expect_used("q", {"cpu": str(count)})
    scheduling.settle()
    writes = len(audit.statuses_written(namespace=ns.name))
    becomes(lambda: [event["count"] for event in ns.items("events")], [writes])
    [event] = ns.items("events")
    assert event["message"] == f"Elastic Quota {ns.name}/q synced successfully"
    assert (event["type"], event["reason"], event["source"], event["involvedObject"]["name"]) == (
        "Normal",
        "Synced",
        {"component": "ElasticQuotaController"},
        "q",
    )


def test_a_namespace_too_large_to_come_with_its_claim_is_read_whole(ns):
    for index in range(300):
        running(ns, f"p{index}", cpu=f"{index + 1}m")
    quota(ns)
    ns.expect_used("q", {"cpu": "45150m"})


def test_a_refused_write_is_retried_and_holds_up_no_other_quota(cluster, ns):
    policy = f"""
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: {ns.name}}}
spec:
  matchConstraints:
    resourceRules:
      - {{apiGroups: ["*"], apiVersions: ["*"], operations: [UPDATE],
          resources: [elasticquotas/status], resourceNames: [refused-a, refused-z]}}
  validations: [{{expression: "false"}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: {ns.name}}}
spec: {{policyName: {ns.name}, validationActions: [Deny]}}
"""
    quota(ns, "refused-a")
    cluster.kubectl("apply", "-f", "-", stdin=policy)

    def enforced():
        try:
            ns.set_status("elasticquotas", "refused-a", used=None)
        except ApiError:
            return True

    wait_for(enforced, "the policy to take effect")
    quota(ns, "refused-not")
    quota(ns, "refused-z")
    running(ns, "p", cpu="1")
    ns.expect_used("refused-not", {"cpu": "1"})
    assert "used" not in ns.status("elasticquotas", "refused-a")
    cluster.kubectl("delete", "-f", "-", stdin=policy)
    ns.expect_used("refused-a", {"cpu": "1"})
    ns.expect_used("refused-z", {"cpu": "1"})
