from datetime import UTC, datetime, timedelta

import pytest

from tests.support.objects import LABEL, Namespace, becomes
from tests.support.servers import WRITES, Audit

pytestmark = pytest.mark.usefixtures("scheduling")

PHASES = {"P": "Pending", "R": "Running", "S": "Succeeded", "F": "Failed", "U": "Unknown"}


def members(ns, letters, group="g"):
    ns.members(group, *(PHASES[letter] for letter in letters))


@pytest.mark.parametrize(
    ("quorum", "pods", "phase", "counts"),
    [
        (1, "", "Pending", {}),
        (4, "RSF", "Pending", {"running": 1, "succeeded": 1, "failed": 1}),
        (2, "SS", "Finished", {"succeeded": 2}),
        (2, "SSRF", "Finished", {"running": 1, "succeeded": 2, "failed": 1}),
        (2, "RS", "Running", {"running": 1, "succeeded": 1}),
        (2, "RRF", "Running", {"running": 2, "failed": 1}),
        (3, "RSF", "Failed", {"running": 1, "succeeded": 1, "failed": 1}),
        (3, "RFP", "Scheduling", {"running": 1, "failed": 1}),
        (2, "PU", "Scheduling", {}),
    ],
)
def test_each_row_of_the_phase_table_is_reached_in_one_write(
    scheduling, ns, quorum, pods, phase, counts
):
    members(ns, pods)
    scheduling.settle()
    audit = Audit(ns.server)
    ns.group("g", quorum)
    ns.expect_group("g", phase, **counts)
    scheduling.settle()
    assert len(audit.requests(*WRITES, namespace=ns.name)) == 1


def test_counts_stay_current_while_a_group_is_pending_again(ns):
    ns.group("g", 8)
    members(ns, "R" * 10)
    ns.expect_group("g", "Running", running=10)
    ns.delete("pods", *(f"g-{index}" for index in range(5)))
    ns.expect_group("g", "Pending", running=5)
    ns.delete("pods", *(f"g-{index}" for index in range(5, 10)))
    ns.expect_group("g", "Pending")


def test_groups_of_one_name_do_not_count_each_others_pods(cluster, ns):
    with Namespace(cluster) as other:
        ns.group("g", 2)
        other.group("g", 2)
        members(ns, "R")
        members(other, "FF")
        other.expect_group("g", "Failed", failed=2)
        ns.expect_group("g", "Pending", running=1)


def test_a_relabelled_pod_updates_both_groups(ns):
    ns.group("old", 1)
    ns.group("new", 1)
    ns.pod("p", "old", "Running")
    ns.expect_group("old", "Running", running=1)
    ns.patch("pods", "p", metadata={"labels": {LABEL: "new"}})
    ns.expect_group("old", "Pending")
    ns.expect_group("new", "Running", running=1)
    for nothing in ("", None):
        ns.patch("pods", "p", metadata={"labels": {LABEL: nothing}})
        ns.expect_group("new", "Pending")
        ns.patch("pods", "p", metadata={"labels": {LABEL: "new"}})
        ns.expect_group("new", "Running", running=1)


def test_a_group_follows_its_quorum_and_its_replaced_pods(ns):
    ns.group("g", 2)
    members(ns, "RR")
    ns.expect_group("g", "Running", running=2)
    ns.pod("replacement", "g")
    ns.delete("pods", "g-0")
    ns.expect_group("g", "Scheduling", running=1)
    ns.patch("podgroups", "g", spec={"minMember": 3})
    ns.expect_group("g", "Pending", running=1)


def test_an_absent_quorum_is_one(ns):
    ns.create("podgroups", "g")
    ns.expect_group("g", "Pending")
    members(ns, "R")
    ns.expect_group("g", "Running", running=1)


def test_a_terminating_pod_still_counts(ns):
    ns.pod("p", "g", "Running", metadata={"finalizers": ["example.com/hold"]})
    ns.delete("pods", "p")
    ns.group("g", 1)
    ns.expect_group("g", "Running", running=1)
    ns.patch("pods", "p", metadata={"finalizers": None})
    ns.expect_group("g", "Pending")


@pytest.mark.parametrize(("pod", "phase"), [("Succeeded", "Finished"), ("Failed", "Failed")])
def test_final_phases_are_frozen(scheduling, ns, pod, phase):
    ns.group("g", 1)
    ns.pod("p", "g", pod)
    ns.expect_group("g", phase, **{pod.lower(): 1})
    ns.delete("pods", "p")
    members(ns, "RR")
    ns.patch("podgroups", "g", spec={"minMember": 2})
    scheduling.settle()
    assert ns.status("podgroups", "g") == {"phase": phase, pod.lower(): 1}


def test_occupied_by_names_the_owners_of_the_first_owned_member(ns):
    ns.group("g", 3)
    ns.pod("c", "g", owners=["other"])
    ns.pod("b", "g", owners=["zeta", "alpha"])
    ns.expect_group("g", "Pending")
    ns.pod("a", "g")
    owners = f"{ns.name}/alpha,{ns.name}/zeta"
    ns.expect_group("g", "Scheduling", occupiedBy=owners)
    ns.pod("a0", "g", "Running", owners=["later"])
    ns.expect_group("g", "Scheduling", occupiedBy=owners, running=1)

    ns.delete("pods", "a0", "b", "c")
    ns.expect_group("g", "Pending", occupiedBy=owners)
    members(ns, "PP")
    ns.expect_group("g", "Scheduling", occupiedBy=owners)

    ns.delete("pods", "a")
    ns.expect_group("g", "Pending", occupiedBy=owners)
    ns.pod("z", "g", owners=["new"])
    ns.expect_group("g", "Scheduling", occupiedBy=f"{ns.name}/new")


@pytest.mark.parametrize("stored", ["PreScheduling", "Scheduled", "Unknown", "anything"])
def test_an_older_releases_status_is_carried_on(ns, stored):
    ns.group("g", 1)
    ns.pod("p", "g", "Running", owners=["owner"])
    ns.expect_group("g", "Running", running=1, occupiedBy=f"{ns.name}/owner")
    kept = {"scheduled": 0, "scheduleStartTime": "2020-01-01T00:00:00Z"}
    ns.set_status("podgroups", "g", phase=stored, occupiedBy=None, **kept)
    ns.expect_group("g", "Running", running=1, **kept)


def started_after(group, delay):
    created = datetime.fromisoformat(group["metadata"]["creationTimestamp"]).astimezone(UTC)
    return f"{created + delay:%Y-%m-%dT%H:%M:%SZ}"


def test_a_timed_out_group_keeps_its_status_and_gets_one_event(scheduling, ns):
    late = started_after(ns.group("g", 1), timedelta(hours=48, seconds=1))
    ns.expect_group("g", "Pending")
    ns.set_status("podgroups", "g", scheduleStartTime=late)
    becomes(lambda: len(ns.items("events")), 1)
    for count in range(2, 5):
        ns.pod(f"p{count}", "g")
        becomes(lambda: [event["count"] for event in ns.items("events")], [count])
    [event] = ns.items("events")
    assert (event["type"], event["reason"], event["message"], event["source"]) == (
        "Warning",
        "Timeout",
        "schedule time longer than 48 hours",
        {"component": "PodGroupController"},
    )
    assert "Timeout" in ns.server.kubectl("describe", "pg", "g", "--namespace", ns.name)
    assert ns.status("podgroups", "g") == {"phase": "Pending", "scheduleStartTime": late}


def test_exactly_48_hours_is_no_timeout(ns):
    on_time = started_after(ns.group("g", 1), timedelta(hours=48))
    ns.set_status("podgroups", "g", phase="Pending", scheduleStartTime=on_time)
    members(ns, "R")
    ns.expect_group("g", "Running", running=1, scheduleStartTime=on_time)
    assert ns.items("events") == []


def test_kubectl_shows_the_result(ns):
    ns.group("g", 2)
    members(ns, "RRF")
    ns.expect_group("g", "Running", running=2, failed=1)
    header, row = ns.server.kubectl("get", "pg", "--namespace", ns.name).splitlines()
    assert header.split() == ["NAME", "PHASE", "MINMEMBER", "RUNNING", "SUCCEEDED", "FAILED", "AGE"]
    assert row.split()[:5] == ["g", "Running", "2", "2", "1"]
