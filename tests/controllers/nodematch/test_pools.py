"""FloatingIPPool against the stand-in cloud, on two workers."""

import pytest

from kubeshard.nodematch import RESERVED_IP
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.cloud import BUY
from tests.support.installation import metric
from tests.support.nodes import CORDON, ready
from tests.support.objects import becomes
from tests.support.vendors import zone_id

KIND = "floatingippools"
SERIES = "flipop_floatingippoolcontroller_"


def assignments(world, *ips):
    return world.cloud.calls(f"^POST /v2/reserved_ips/({'|'.join(ips)})/actions")


def test_an_address_and_its_record_leave_a_failed_node(world, running):
    world.add("a", "b", "c")
    kept, moved = world.cloud.new_ip(world.droplets["b"]), world.cloud.new_ip()
    world.pool([kept, moved])
    world.expect_states({kept: "active b", moved: "active a"})
    world.expect_records("pool", [kept, moved])
    assert world.pool_status()["assignableNodes"] == [world.full("c")]
    assert [world.annotation(name) for name in "abc"] == [moved, kept, None]
    assert {record["ttl"] for record in world.cloud.zones[world.zone].values()} == {60}

    world.cloud.action_ends = "in-progress"
    world.edit("a", status=ready("Unknown"))
    world.expect_states({kept: "active b", moved: "in-progress c"})
    assert world.cloud.records(world.zone, "pool") == [kept]
    assert [world.annotation(name) for name in "abc"] == [None, kept, moved]
    world.cloud.end_action(max(world.cloud.actions), "completed")
    world.expect_records("pool", [kept, moved])
    assert (len(assignments(world, moved)), assignments(world, kept)) == (2, [])

    def series(name, **labels):
        return metric(running.children[0], SERIES + name, namespace=world.name, **labels)

    becomes(lambda: series("ip_state", state="active", dns=f"pool.{world.zone}"), 2)
    assert series("ip_state") == series("node_status", status="assigned") == 2
    assert series("ip_assignments", ip=moved) == 2
    assert series("ip_node", ip=moved, node=world.full("c")) == 1

    def calls():
        about = {"namespace": world.name, "call": "AssignIP", "outcome": "success"}
        return sum(metric(c, "flipop_providers_calls_total", **about) for c in running.children)

    assert calls() == 2
    world.delete(KIND, "pool")
    becomes(lambda: series("ip_state"), 0)
    assert world.cloud.records(world.zone, "pool") == sorted([kept, moved])
    assert world.annotation("c") == moved


def test_cordoning_a_node_without_an_address_calls_nobody(world):
    world.add("a", "b")
    world.pool([ip := world.cloud.new_ip()])
    world.expect_records("pool", [ip])
    world.expect_states({ip: "active a"})
    since = len(world.cloud.requests)
    world.edit("b", spec={"taints": [CORDON]})
    becomes(lambda: world.pool_status().get("assignableNodes"), None)
    assert world.cloud.calls(f"{world.zone}|{ip}", since) == []


def test_a_lone_holder_keeps_its_address_and_record_and_resumes(world):
    world.add("a")
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])], assignmentCoolOffSeconds=900)
    world.expect_records("pool", [ip])
    world.edit("a", metadata={"labels": {"test": None}})
    world.expect_states({ip: "no-match"})
    assert (world.annotation("a"), world.cloud.records(world.zone, "pool")) == (None, [ip])
    world.edit("a", metadata={"labels": {"test": world.name}})
    world.expect_states({ip: "active a"})
    assert (world.annotation("a"), assignments(world, ip)) == (ip, [])


def test_another_pools_annotation_is_left_alone(world):
    world.add("a")
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: "active a"})
    world.edit("a", spec={"taints": [CORDON]}, metadata={"annotations": {RESERVED_IP: "9.9.9.9"}})
    world.expect_states({ip: "no-match"})
    assert world.annotation("a") == "9.9.9.9"


def test_editing_the_zone_name_or_dns_provider_takes_effect(world):
    world.add("a")
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])])
    world.expect_records("pool", [ip])
    world.patch(KIND, "pool", spec={"dnsRecordSet": {"recordName": "renamed"}})
    world.expect_records("renamed", [ip])
    world.patch(KIND, "pool", spec={"dnsRecordSet": {"zone": (zone := f"new.{world.zone}")}})
    becomes(lambda: world.pool_status().get("error"), "Failed to update DNS: not found")
    world.cloud.zones[zone] = {}
    world.patch(
        KIND, "pool", spec={"dnsRecordSet": {"provider": "cloudflare", "zone": zone_id(zone)}}
    )
    becomes(lambda: world.cloud.records(zone, "renamed"), [ip])
    becomes(lambda: world.pool_status().get("error"), None)
    assert world.cloud.calls(f"^POST /client/v4/zones/{zone_id(zone)}/")


def test_growing_keeps_the_old_addresses_and_shrinking_releases_none(world):
    world.add("a", "b", "c")
    since, old = len(world.cloud.requests), world.cloud.new_ip(world.droplets["c"])
    world.pool([old], desiredIPs=3)
    for index in range(20):  # edits that race with the appends
        world.patch(KIND, "pool", metadata={"labels": {"n": str(index)}})
    becomes(lambda: len(world.get(KIND, "pool")["spec"]["ips"]), 3)
    first, second, third = world.get(KIND, "pool")["spec"]["ips"]
    world.expect_records("pool", [old, second, third])
    assert (first, len(world.cloud.calls(BUY, since))) == (old, 2)
    world.patch(KIND, "pool", spec={"desiredIPs": 1})
    world.expect_states({old: "active c", second: "disabled", third: "disabled"})
    world.expect_records("pool", [old])
    assert None not in (world.cloud.holders[second], world.cloud.holders[third])


def test_the_cool_off_spaces_assignments_and_follows_an_edit(world):
    world.add("a", "b")
    ips = [world.cloud.new_ip(), world.cloud.new_ip()]
    world.pool(ips, assignmentCoolOffSeconds=900)
    world.expect_states({ips[0]: "unassigned", ips[1]: "active a"})
    world.patch(KIND, "pool", spec={"assignmentCoolOffSeconds": 2.5})
    world.expect_states({ips[0]: "active b", ips[1]: "active a"})
    first, second = assignments(world, *ips)
    assert second.at - first.at >= 2.5


def test_a_node_that_has_another_address_is_reported(world):
    world.add("a")
    world.cloud.new_ip(world.droplets["a"])
    world.pool([ip := world.cloud.new_ip()])
    error = {"state": "error", "error": "assigning IP to node: node in use"}
    names = [world.full("a")]
    becomes(world.pool_status, {"ips": {ip: error}, "nodeErrors": names, "assignableNodes": names})
    assert world.cloud.records(world.zone, "pool") == []


def test_a_failed_assignment_is_tried_again(world):
    world.add("a")
    world.cloud.fail(pattern := f"POST .*/{(ip := world.cloud.new_ip())}/", 408)
    world.pool([ip])
    becomes(lambda: world.pool_status().get("nodeErrors"), [world.full("a")])
    world.cloud.fail(pattern, None)
    world.expect_states({ip: "active a"})
    assert "nodeErrors" not in world.pool_status()


@pytest.mark.parametrize("failure", [502, 500, "drop", "page"])
def test_one_failure_delays_a_failover_by_seconds(world, failure):
    world.add("a", "b")
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])])
    world.expect_states({ip: "active a"})
    world.cloud.fail(f"POST .*/{ip}/", failure, times=1)
    world.edit("a", status=ready("False"))
    world.expect_states({ip: "active b"})


def test_a_locked_droplet_is_tried_again_within_seconds(world):
    world.add("a")
    world.cloud.locked.add(world.droplets["a"])
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: "error"})
    world.cloud.locked.clear()
    world.expect_states({ip: "active a"})


@pytest.mark.parametrize("obstacle", ["locked", "in use"])
def test_a_node_that_cannot_take_an_address_does_not_keep_it_from_the_next(world, obstacle):
    world.add("a", "b")
    hinder = world.cloud.locked.add if obstacle == "locked" else world.cloud.new_ip
    hinder(world.droplets["a"])
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: "active b"})


def test_an_address_that_could_not_be_read_still_fails_over_at_once(world):
    world.add("a", "b")
    world.cloud.action_ends = "in-progress"
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: "in-progress a"})
    world.cloud.fail(f"GET .*/{ip}$", 403, times=1)  # which is retried after a minute
    world.cloud.action_ends = "completed"
    world.cloud.end_action(max(world.cloud.actions), "completed")
    world.expect_states({ip: "error a"})
    world.edit("a", status=ready("False"))
    world.expect_states({ip: "active b"})


@pytest.mark.parametrize(("end", "state"), [("errored", "error"), ("vanished", "active a")])
def test_how_a_pending_action_ends_is_noticed(world, end, state):
    world.add("a")
    world.cloud.action_ends = end
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: state})
    becomes(lambda: world.annotation("a"), None if end == "errored" else ip)


def test_an_assignment_waits_for_the_action_before_it(world):
    world.add("a", "b")
    world.cloud.action_ends = "in-progress"
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: "in-progress a"})
    world.edit("a", status=ready("False"))
    world.expect_states({ip: "no-match"})
    assert (len(assignments(world, ip)), world.annotation("b")) == (1, None)
    world.cloud.action_ends = "completed"
    world.cloud.end_action(max(world.cloud.actions), "completed")
    world.expect_states({ip: "active b"})


def test_a_provider_id_of_another_cloud_is_never_sent(world):
    world.add("a", spec={"providerID": "aws:///i-1"})
    world.pool([ip := world.cloud.new_ip()])
    world.expect_states({ip: "error"})
    assert "'aws:///i-1' is not" in world.pool_status()["ips"][ip]["error"]
    assert assignments(world, ip) == []


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ({"provider": "aws"}, 'unknown provider "aws"'),
        ({"provider": "cloudflare"}, 'provider "cloudflare" does not provide floating IPs'),
        ({"ips": [], "desiredIPs": 0}, "ips or desiredIPs must be provided"),
        ({"match": {"nodeLabel": "a=("}}, "Error parsing node selector: "),
        ({"dnsRecordSet": {"provider": "route53"}}, 'unknown provider "route53"'),
        ({"dnsRecordSet": {"zone": ".."}}, "invalid dnsRecordSet specification: '..'"),
        (
            {"ips": [f"10.200.{n >> 8}.{n & 255}" for n in range(257)]},
            "ips has more than the limit",
        ),
        ({"match": {"tolerations": [{}] * 257}}, "Error reading tolerations: there are more than"),
        ({"ips": ["../droplets"]}, "'../droplets' in ips is not an IP address"),
    ],
)
def test_a_bad_spec_leaves_only_an_error_and_changes_nothing(world, spec, error):
    world.add("a", "b")
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])])
    world.expect_records("pool", [ip])
    good, since = world.get(KIND, "pool")["spec"], len(world.cloud.requests)
    world.patch(KIND, "pool", spec={"desiredIPs": 2} | spec)
    wait_for(lambda: list(world.pool_status()) == ["error"], "the error")
    assert world.pool_status()["error"].startswith(error)
    good["dnsRecordSet"]["provider"] = good["desiredIPs"] = None
    good["match"]["tolerations"] = None
    world.patch(KIND, "pool", spec=good)
    world.expect_states({ip: "active a"})
    assert world.cloud.writes(since) == []
