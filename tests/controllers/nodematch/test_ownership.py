"""A name or an address belongs to one resource, and what somebody else made is left alone."""

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.nodes import Nodes, next_second, ready
from tests.support.objects import becomes
from tests.support.servers import Audit

POOLS, SETS = "floatingippools", "nodednsrecordsets"
TAKE_OVER = "kubeshard.dev/take-over"
MISTYPED = {"nodeLabel": "test=mistyped"}


@pytest.fixture
def other(world):
    """Another team: a namespace with a node of its own, that uses the same zone."""
    with Nodes(world.server, world.cloud) as team:
        team.zone = world.zone
        team.add("x")
        yield team


@pytest.mark.parametrize("provider", ["digitalocean", "cloudflare"])
def test_records_made_by_hand_are_left_alone_until_an_annotation_names_them(world, provider):
    world.add("a")
    world.cloud.add_record(world.zone, "mail", "203.0.113.25")
    since, name = len(world.cloud.requests), f"mail.{world.zone}"
    world.record_set("mail", MISTYPED, {"recordName": name}, provider=provider)
    world.expect_error(SETS, "mail", f"annotate it with {TAKE_OVER}={name}")
    assert world.status(SETS, "mail")["state"] == "error"
    looks = len(world.cloud.requests)
    world.patch(
        SETS,
        "mail",
        metadata={"annotations": {TAKE_OVER: f"www.{world.zone}"}},
        spec={"match": {"nodeLabel": world.selector}},
    )
    wait_for(lambda: len(world.cloud.requests) > looks + 1, "two more looks")
    assert world.cloud.writes(since) == []
    world.patch(SETS, "mail", metadata={"annotations": {TAKE_OVER: name}})
    world.expect_published("a", name="mail")
    world.expect_active("mail")


def test_a_pool_leaves_records_made_by_hand_alone_and_buys_nothing(world):
    world.add("a")
    world.cloud.add_record(world.zone, "pool", "203.0.113.25")
    since = len(world.cloud.requests)
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])], desiredIPs=2)
    world.expect_error(POOLS, "pool", "is left alone")
    world.expect_states({ip: "active a"})
    assert world.cloud.writes(since) == []


def test_a_set_that_has_never_had_an_address_deletes_no_record_made_later(world):
    world.record_set(match=MISTYPED)
    world.expect_active()
    world.cloud.add_record(world.zone, "set", "203.0.113.25")
    world.patch(SETS, "set", spec={"dnsRecordSet": {"ttl": 300}})
    world.expect_error(SETS, "set", "is left alone")
    assert world.cloud.records(world.zone, "set") == ["203.0.113.25"]


def test_another_teams_name_is_refused_in_any_spelling_until_it_is_given_up(world, other):
    other.record_set("older")
    other.expect_published("x", name="older")
    next_second()
    world.add("a")
    world.record_set("www")
    world.expect_published("a", name="www")
    since, told = len(world.cloud.requests), {"annotations": {TAKE_OVER: f"www.{world.zone}"}}
    other.record_set("mistyped", MISTYPED, {"recordName": "www"})
    target = {"zone": f"{world.zone}.", "recordName": f"WWW.{world.zone}."}
    other.pool([world.cloud.new_ip(other.droplets["x"])], dnsRecordSet=target, metadata=told)
    other.patch(SETS, "older", spec={"dnsRecordSet": {"recordName": "www"}})
    owner = f"www.{world.zone} belongs to NodeDNSRecordSet {world.name}/www in cluster main"
    for plural, name in ((SETS, "mistyped"), (POOLS, "pool"), (SETS, "older")):
        assert other.expect_error(plural, name, "belongs to") == owner
    assert (world.cloud.writes(since), world.status(SETS, "www")) == ([], {"state": "active"})
    world.delete(SETS, "www")
    other.expect_records("www", other.get(POOLS, "pool")["spec"]["ips"])


def test_a_second_pool_leaves_the_first_ones_address_and_keeps_its_own(world, other):
    world.add("a")
    world.pool([shared := world.cloud.new_ip()], dns=False)
    world.expect_states({shared: "active a"})
    since = len(world.cloud.requests)
    other.add("y")
    other.pool([shared, own := world.cloud.new_ip()], dns=False)
    other.expect_error(POOLS, "pool", f"{shared} belongs to FloatingIPPool {world.name}/pool")
    other.expect_states({own: "active x"})
    assert world.cloud.calls(f"/{shared}\\b", since) == []
    world.delete(POOLS, "pool")
    other.expect_states({own: "active x", shared: "active y"})
    assert "error" not in other.pool_status()


def test_a_copied_manifest_holds_nothing(world, other):
    world.add("a")
    world.record_set()
    world.expect_active()
    copy = {"annotations": world.get(SETS, "set")["metadata"].get("annotations", {})}
    world.delete(SETS, "set")
    other.record_set(metadata=copy)
    other.expect_error(SETS, "set", "is left alone")
    assert world.cloud.records(world.zone, "set") == [world.address("a")]


def test_of_many_that_ask_at_once_one_gets_the_name(world):
    world.add(*(names := "abcdef"))
    for name in names:
        world.edit(name, metadata={"labels": {"name": name}})
    for name in reversed(names):
        match = {"nodeLabel": f"{world.selector},name={name}"}
        world.record_set(name, match, {"recordName": "www"})

    def states():
        return sorted(world.status(SETS, name).get("state", "") for name in names)

    becomes(states, ["active", *["error"] * 5])
    assert len([each for each in world.cloud.history if each[1] == world.zone]) == 1


def test_a_failover_reads_no_other_resource(world, running):
    world.add("a", "b")
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])])
    world.expect_records("pool", [ip])
    running.wait_until_idle()
    audit = Audit(world.server)
    world.edit("a", status=ready("False"))
    world.expect_states({ip: "active b"})
    assert [e for kind in (POOLS, SETS) for e in audit.requests("list", resource=kind)] == []
