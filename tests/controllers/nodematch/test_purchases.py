"""Addresses are billed: none is bought twice, lost, or bought beyond the operator's limit."""

import json
import time

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.cloud import BUY
from tests.support.nodes import ready
from tests.support.objects import becomes

KIND = "floatingippools"
NOTE = "kubeshard.dev/purchase"


def listed(nodes, name="pool"):
    return nodes.get(KIND, name)["spec"]["ips"]


def expect_saved(nodes, since, *pools):
    """Each pool has one address, and those are all that were bought."""
    becomes(lambda: [len(listed(nodes, name)) for name in pools], [1] * len(pools))
    bought = [ip for ip, at in nodes.cloud.bought.items() if at > since]
    assert sorted(listed(nodes, name)[0] for name in pools) == sorted(bought)


def backdate_purchase(nodes, seconds):
    note = json.loads(nodes.get(KIND, "pool")["metadata"]["annotations"][NOTE])
    note["at"] -= seconds
    nodes.patch(KIND, "pool", metadata={"annotations": {NOTE: json.dumps(note)}})


def test_a_purchase_that_is_answered_too_late_is_found(world):
    world.add("a")
    world.cloud.new_ip()  # somebody's spare one
    since = time.time()
    world.cloud.answer_late(BUY, 11, times=1)
    world.pool(desiredIPs=1)
    expect_saved(world, since, "pool")
    world.expect_states({listed(world)[0]: "active a"})
    assert NOTE not in world.get(KIND, "pool")["metadata"]["annotations"]


@pytest.mark.parametrize("failure", ["drop", 504])
def test_pools_whose_purchases_all_lose_their_answers_get_one_address_each(world, failure):
    since = time.time()
    world.cloud.fail(BUY, failure, times=3, acts=True)
    for name in "pqrs":
        world.pool(name=name, desiredIPs=1, dns=False)
    expect_saved(world, since, *"pqrs")


def test_with_two_new_addresses_it_stops_until_a_person_has_chosen(world):
    cloud, since, strangers = world.cloud, len(world.cloud.requests), []
    cloud.before = lambda method, _: method == "POST" and strangers.append(cloud.new_ip())
    cloud.fail(BUY, "drop", times=1, acts=True)
    world.pool(desiredIPs=2, dns=False)
    error = world.expect_error(KIND, "pool", "it may have bought")
    cloud.before, ours = lambda method, path: None, list(cloud.bought)[-1]
    assert ours in error and strangers[0] in error
    world.patch(KIND, "pool", spec={"ips": [ours]})
    world.expect_states({ours: "unassigned"})
    assert (listed(world), len(cloud.calls(BUY, since))) == ([ours], 1)
    world.patch(KIND, "pool", metadata={"annotations": {NOTE: None}})
    becomes(lambda: len(listed(world)), 2)
    assert strangers[0] not in listed(world)


def test_a_purchase_that_produced_nothing_is_repeated_only_after_two_minutes(world):
    since, began = len(world.cloud.requests), time.time()
    world.cloud.fail(BUY, "drop", times=1)
    world.pool(desiredIPs=1, dns=False)
    wait_for(lambda: len(world.cloud.calls(r"^GET /v2/\w+_ips\?page=1&", since)) > 2, "two looks")
    assert len(world.cloud.calls(BUY, since)) == 1
    backdate_purchase(world, 121)
    expect_saved(world, began, "pool")


def test_an_address_that_is_first_seen_much_later_is_not_adopted(world):
    world.cloud.fail(BUY, "drop", times=1)
    world.pool(desiredIPs=1, dns=False)
    world.expect_error(KIND, "pool", "is being looked for")
    world.cloud.fail(listing := r"^GET /v2/\w+_ips\?", 503)
    backdate_purchase(world, 601)
    world.expect_error(KIND, "pool", "HTTP 503")
    stranger = world.cloud.new_ip()
    world.cloud.fail(listing, None)
    world.expect_error(KIND, "pool", f"it may have bought {stranger}")
    assert listed(world) == []


def test_a_refused_purchase_is_repeated_as_soon_as_the_spec_is_mended(world):
    since = time.time()
    world.pool(desiredIPs=1, region="", dns=False)
    world.expect_error(KIND, "pool", "HTTP 422: region is required")
    world.patch(KIND, "pool", spec={"region": "nyc3"})
    expect_saved(world, since, "pool")


def test_past_the_limit_a_pool_buys_nothing_and_still_fails_over(world):
    world.add("a", "b")
    since = len(world.cloud.requests)
    world.pool([ip := world.cloud.new_ip(world.droplets["a"])], desiredIPs=1_000_000)
    world.expect_error(KIND, "pool", "desiredIPs is above the limit of 20")
    world.edit("a", status=ready("False"))
    world.expect_states({ip: "active b"})
    assert world.cloud.calls(BUY, since) == []
