"""Conditions, restarts, failing, clean-up, and suspending."""

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import kubeclusters as kc
from tests.support.installation import metric
from tests.support.kubeclusters import replicas
from tests.support.objects import becomes
from tests.support.servers import WRITES, Audit

pytestmark = pytest.mark.usefixtures("operator")

HEAD, WORKER = "c-controller-0", "c-cpu-0"
CREATED = ("Created", "True", "KubeClusterCreated")
RUNNING = ("Running", "True", "KubeClusterRunning")


def expect_counts(ns, **counts):
    becomes(lambda: ns.status("kubeclusters", "c").get("replicaStatuses"), counts)


def expect_failure(ns, cause):
    kc.expect_state(ns, "Failed")
    kc.expect_event(ns, "KubeClusterFailed", cause, "Normal")
    assert "completionTime" in ns.status("kubeclusters", "c")


def test_a_cluster_runs_once_its_head_does(ns):
    kc.create(ns, Cpu=replicas(4, "Never"))
    for index, phase in enumerate(["Running", "Failed", "Succeeded"]):
        ns.set_status("pods", f"c-cpu-{index}", phase=phase)
    expect_counts(ns, Controller={}, Cpu={"active": 1, "failed": 1})
    assert kc.conditions(ns) == [CREATED]
    kc.report(ns, HEAD, "Running")
    becomes(lambda: kc.conditions(ns), [CREATED, RUNNING])
    assert ns.server.kubectl("get", "kc", "--namespace", ns.name).split()[-1] == "Running"


@pytest.mark.parametrize(
    ("policy", "pod_policy", "exit_code", "replaced"),
    [
        ("Always", "Always", 1, True),
        ("OnFailure", "OnFailure", 1, True),
        ("ExitCode", "Never", 128, True),
        ("ExitCode", "Never", None, True),
        ("ExitCode", "Never", 127, False),
        ("Never", "Never", 137, False),
        (None, "Always", 137, False),
    ],
)
def test_which_failed_pods_are_replaced(operator, ns, policy, pod_policy, exit_code, replaced):
    kc.create(ns, Cpu=replicas(1, policy))
    assert ns.get("pods", WORKER)["spec"]["restartPolicy"] == pod_policy
    old = kc.report(ns, WORKER, "Failed", exit_code)
    if replaced:
        kc.expect_replaced(ns, "pods", WORKER, old)
        kc.expect_state(ns, "Restarting")
        kc.expect_event(ns, "KubeClusterRestarting", WORKER, "Warning")
        kc.report(ns, HEAD, "Running")
        becomes(lambda: kc.conditions(ns), [CREATED, RUNNING])
    else:
        expect_counts(ns, Controller={}, Cpu={"failed": 1})
        operator.wait_until_idle()
        assert (kc.uid(ns, "pods", WORKER), kc.state(ns)) == (old, "Created")
    if exit_code:
        kc.expect_event(ns, "ExitedWithCode", f"{WORKER} exited with code {exit_code}")


def test_exit_code_replacements_count_towards_the_backoff_limit(operator, ns):
    kc.create(
        ns, run={"backoffLimit": 2, "CleanKubeNodePolicy": "None"}, Cpu=replicas(1, "ExitCode")
    )
    for _ in range(2):
        kc.expect_replaced(ns, "pods", WORKER, kc.report(ns, WORKER, "Failed", 137))
    assert kc.state(ns) == "Restarting"
    operator.client.flushall()  # the count is not kept there
    last = kc.report(ns, WORKER, "Failed", 137)
    expect_failure(ns, "backoff limit of 2")
    assert kc.uid(ns, "pods", WORKER) == last


def test_container_restarts_count_only_under_a_restarting_policy(ns):
    kc.create(ns, run={"backoffLimit": 3}, Cpu=replicas(2, "OnFailure"))
    kc.report(ns, HEAD, "Running", restarts=9)
    kc.report(ns, WORKER, "Running", restarts=2)
    expect_counts(ns, Controller={"active": 1}, Cpu={"active": 1})
    assert kc.state(ns) == "Running"
    kc.report(ns, "c-cpu-1", "Running", restarts=1)
    expect_failure(ns, "backoff limit")
    assert kc.conditions(ns) == [
        CREATED,
        ("Running", "False", "KubeClusterRunning"),
        ("Failed", "True", "KubeClusterFailed"),
    ]


@pytest.mark.parametrize(
    ("policy", "phase", "restarts"), [("Never", "Failed", 0), ("Always", "Running", 1)]
)
def test_a_limit_of_zero_allows_no_failure(ns, policy, phase, restarts):
    kc.create(ns, run={"backoffLimit": 0}, Cpu=replicas(1, policy))
    kc.report(ns, HEAD, "Running")
    kc.expect_state(ns, "Running")
    kc.report(ns, WORKER, phase, restarts=restarts)
    expect_failure(ns, "backoff limit of 0")


def test_a_restartable_head_is_replaced_and_a_deleted_one_fails_nothing(ns):
    kc.create(ns, Controller=replicas(1, "ExitCode"))
    kc.expect_replaced(ns, "pods", HEAD, kc.report(ns, HEAD, "Failed", 137))
    kc.bind(ns, HEAD, "node")
    old = kc.report(ns, HEAD, "Running")
    kc.expect_state(ns, "Running")
    ns.delete("pods", HEAD)
    expect_counts(ns, Controller={"failed": 1})
    kc.report(ns, HEAD, "Failed", 1)  # as a kubelet does on a pod's way out
    kc.expect_event(ns, "ExitedWithCode", "code 1")
    ns.server.call("DELETE", ns.path("pods", HEAD), {"gracePeriodSeconds": 0})
    kc.expect_replaced(ns, "pods", HEAD, old)
    assert kc.state(ns) == "Running"


@pytest.mark.parametrize(
    ("policy", "left"),
    [
        (None, []),
        ("anything", []),
        ("Running", [HEAD, "c-cpu-1"]),
        ("None", [HEAD, "c-cpu-0", "c-cpu-1", "c-cpu-2"]),
    ],
)
def test_a_failed_head_fails_the_cluster_and_the_policy_says_what_is_left(
    operator, ns, policy, left
):
    kc.create(ns, run={"CleanKubeNodePolicy": policy}, Cpu=replicas(3))
    kc.report(ns, WORKER, "Running")
    kc.report(ns, "c-cpu-1", "Succeeded")
    expect_counts(ns, Controller={}, Cpu={"active": 1})
    audit = Audit(ns.server)
    kc.report(ns, HEAD, "Failed", 1)
    expect_failure(ns, HEAD)
    for plural in ("configmaps", "secrets"):
        kc.expect_names(ns, plural, [])
    ns.patch("kubeclusters", "c", spec={"clusterReplicaSpec": {"Cpu": {"replicas": 9}}})
    operator.wait_until_idle()
    assert (kc.names(ns, "pods"), kc.names(ns, "services"), kc.state(ns)) == (left, left, "Failed")
    writes = [
        e
        for e in audit.requests(*WRITES, namespace=ns.name)
        if e["objectRef"]["resource"] != "events"
    ]
    assert writes[0]["objectRef"]["subresource"] == "status"
    assert all(e["requestObject"]["preconditions"]["uid"] for e in writes if e["verb"] == "delete")


def test_the_deadline_and_then_the_ttl_fire_with_no_outside_event(operator, ns):
    def failures():
        return sum(
            metric(child, "kubecluster_transitions_total", reason="KubeClusterFailed")
            for child in operator.children
        )

    before = failures()
    kc.create(ns, run={"activeDeadlineSeconds": 3, "ttlSecondsAfterFinished": 3})
    assert kc.state(ns) == "Created"
    expect_failure(ns, "deadline")
    kc.expect_names(ns, "pods", [])
    kc.expect_names(ns, "kubeclusters", [])
    assert failures() == before + 1


def test_the_deadline_fires_while_pods_are_being_refused(ns):
    refused = replicas(serviceAccountName="Not A Name")
    kc.create(ns, run={"activeDeadlineSeconds": 2}, wait=False, Controller=refused)
    kc.expect_event(ns, "FailedCreatePod", "serviceAccountName", "Warning")
    expect_failure(ns, "deadline")


def test_suspending_removes_everything_and_resuming_builds_afresh(ns):
    run = {"CleanKubeNodePolicy": "None", "ttlSecondsAfterFinished": 0}
    created = kc.create(ns, run=run, Cpu=replicas())
    kc.report(ns, HEAD, "Running")
    kc.expect_state(ns, "Running")
    key = ns.get("secrets", "c-munge")["data"]
    ns.set_status("kubeclusters", "c", startTime="2020-01-01T00:00:00Z")
    ns.patch(
        "kubeclusters", "c", spec={"runPolicy": {"suspend": True, "activeDeadlineSeconds": 600}}
    )
    suspended = [
        (kind, truth, "KubeClusterSuspended")
        for kind, truth in (("Running", "False"), ("Suspended", "True"))
    ]
    becomes(lambda: kc.conditions(ns), [CREATED, *suspended])
    for plural in ("pods", "services", "configmaps", "secrets"):
        kc.expect_names(ns, plural, [])
    expect_counts(ns, Controller={}, Cpu={})
    assert ns.status("kubeclusters", "c")["startTime"] == "2020-01-01T00:00:00Z"

    ns.patch("kubeclusters", "c", spec={"runPolicy": {"suspend": False}})
    kc.expect_replicas(ns, created["spec"])
    becomes(lambda: kc.conditions(ns)[-1], ("Suspended", "False", "KubeClusterResumed"))
    assert ns.status("kubeclusters", "c")["startTime"] >= created["metadata"]["creationTimestamp"]
    assert ns.get("secrets", "c-munge")["data"] != key
    for reason in ("KubeClusterSuspended", "KubeClusterResumed"):
        assert kc.expect_event(ns, reason)["count"] == 1


def test_a_cluster_that_is_created_suspended_has_not_started(ns):
    kc.create(ns, run={"suspend": True}, wait=False)
    kc.expect_state(ns, "Suspended")
    assert (list(ns.status("kubeclusters", "c")), ns.items("pods")) == (["conditions"], [])


def test_abnormal_pods_are_reported_once_and_other_pod_events_write_nothing(operator, ns):
    kc.create(ns, Cpu=replicas())
    kc.report(ns, WORKER, "Pending", waiting={"reason": "ErrImagePull", "message": "no such image"})
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    ns.set_status("pods", HEAD, conditions=[unschedulable])
    kc.expect_event(ns, "ErrImagePull", "no such image", "Warning")
    kc.expect_event(ns, "Unschedulable", HEAD, "Warning")
    operator.wait_until_idle()

    def passes():
        return sum(
            metric(child, "controller_runtime_reconcile_total") for child in operator.children
        )

    audit = Audit(ns.server)
    for index in range(5):
        before = passes()
        ns.set_status("pods", WORKER, conditions=[{"type": f"Check{index}", "status": "True"}])
        wait_for(lambda before=before: passes() > before, "a pass")
    operator.wait_until_idle()
    assert audit.requests(*WRITES, "get", namespace=ns.name) == []
