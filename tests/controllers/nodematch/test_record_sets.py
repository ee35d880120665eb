"""NodeDNSRecordSet, and through it the verdict on each node."""

import random

import pytest

from kubeshard.nodematch import RESERVED_IP
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import metric
from tests.support.nodes import CORDON, Nodes, ready
from tests.support.objects import becomes

KIND = "nodednsrecordsets"
HELD = {"finalizers": ["example.com/held"]}


def test_each_row_about_the_node_itself(world):
    def taint(effect="NoSchedule", **fields):
        return {"taints": [{"effect": effect, **fields}]}

    world.add("plain")
    world.add("terminating", metadata=HELD)
    world.remove("terminating")
    world.add("no-id", spec={"providerID": ""})
    for state in ("False", "Unknown"):
        world.add(state.lower(), status=ready(state))
    world.add("silent", status={"conditions": []})
    pressure = {"type": "MemoryPressure", "status": "True"}
    world.add("pressed", status={"conditions": [pressure, *ready()["conditions"]]})
    world.add("other", labels={"role": "db"})
    world.add("unschedulable", spec={"unschedulable": True})
    world.add("preferred", spec=taint("PreferNoSchedule", key="soft"))
    world.add("equal", spec=taint(key="team", value="a"))
    world.add("unequal", spec=taint(key="team", value="b"))
    world.add("exists", spec=taint("NoExecute", key="any", value="v"))
    world.add("cordoned", spec={"taints": [CORDON]})
    world.add("wrong-effect", spec={"taints": [CORDON | {"effect": "NoExecute"}]})
    world.add("odd-operator", spec=taint(key="odd"))
    tolerations = [
        {"key": "team", "value": "a"},
        {"key": "any", "operator": "Exists"},
        {"key": "odd", "operator": "Gt"},
        CORDON,
    ]
    world.record_set(match={"nodeLabel": f"{world.selector},role!=db", "tolerations": tolerations})
    enabled = ["plain", "pressed", "unschedulable", "equal", "exists", "cordoned"]
    world.expect_published(*enabled)
    world.patch(KIND, "set", spec={"match": {"tolerations": [{"operator": "Exists"}]}})
    world.expect_published(*enabled, "preferred", "unequal", "wrong-effect", "odd-operator")


def test_each_row_about_its_pods(world):
    names = ["good", "bare", "labels", "pending", "unready", "terminating", "elsewhere"]
    world.add(*names)
    for name in ("good", "pending", "unready"):
        world.run_pod(name, name, {"app": world.name})
    world.run_pod("labels", "labels", {"app": "another"})
    world.set_status("pods", "pending", phase="Pending")
    world.set_status("pods", "unready", **ready("False"))
    world.run_pod("terminating", "terminating", {"app": world.name})
    world.delete("pods", "terminating")
    with Nodes(world.server) as other:
        other.pod("p", metadata={"labels": {"app": world.name}}, nodeName=world.full("elsewhere"))
        other.set_status("pods", "p", phase="Running", **ready())
        world.record_set(match={"podLabel": f"app={world.name}", "podNamespace": world.name})
        world.expect_published("good")
        world.patch(KIND, "set", spec={"match": {"podNamespace": ""}})
        world.expect_published("good", "elsewhere")
        world.patch(KIND, "set", spec={"match": {"podNamespace": world.name, "podLabel": ""}})
        world.expect_published("good", "labels")


@pytest.mark.parametrize("seed", range(3))
def test_the_verdict_follows_the_objects_in_any_order_of_events(world, seed):
    chance, names = random.Random(seed), list("abcdef")
    world.record_set(match={"podNamespace": world.name})
    for name in chance.sample(names, len(names)):
        steps = [lambda n=name: world.add(n), lambda n=name: world.run_pod(n, n)]
        for step in chance.sample(steps, 2):
            step()
    switches = {
        "ready": lambda n, on: world.edit(n, status=ready(str(on))),
        "label": lambda n, on: world.edit(
            n, metadata={"labels": {"test": world.name if on else None}}
        ),
        "taint": lambda n, on: world.edit(n, spec={"taints": [] if on else [CORDON]}),
        "pod": lambda n, on: world.set_status("pods", n, **ready(str(on))),
    }
    state = {name: dict.fromkeys(switches, True) for name in names}
    for _ in range(4):
        for _ in range(15):
            name, row, on = (
                chance.choice(names),
                chance.choice(list(switches)),
                chance.random() < 0.8,
            )
            switches[row](name, on)
            state[name][row] = on
        world.expect_published(*(name for name in names if all(state[name].values())))


@pytest.mark.parametrize("provider", ["digitalocean", "cloudflare"])
def test_a_set_converges_across_pages_and_touches_nothing_else(world, running, provider):
    cloud, zone, name = world.cloud, world.zone, "a&b=*#?"
    world.add("a", "b", "c")
    cloud.add_record(zone, name, world.address("a"), ttl=120)
    cloud.add_record(zone, name, world.address("a"), ttl=120)
    cloud.add_record(zone, name, world.address("b"), ttl=5)
    for stale in ("1.1.1.1", "2.2.2.2"):
        cloud.add_record(zone, name, stale)
    cloud.add_record(zone, name, "text", type="TXT")
    cloud.add_record(zone, "a", "3.3.3.3")
    since = len(cloud.requests)
    world.record_set(provider=provider, target={"recordName": name, "ttl": 120})
    becomes(lambda: world.status(KIND, "set"), {"state": "active"})
    update = "PUT" if provider == "digitalocean" else "PATCH"
    assert [each.method for each in cloud.writes(since)] == [update, update, "DELETE", "DELETE"]
    assert {(r["name"], r["data"], r["ttl"]) for r in cloud.zones[zone].values()} == {
        *((name, world.address(node), 120) for node in "abc"),
        (name, "text", 1800),
        ("a", "3.3.3.3", 1800),
    }
    labels = {"namespace": world.name, "name": "set", "provider": provider, "dns": f"{name}.{zone}"}
    becomes(lambda: metric(running.children[0], "flipop_nodednsrecordset_records", **labels), 3)


def test_without_a_ttl_none_is_compared(world):
    world.add("a")
    world.cloud.add_record(world.zone, "set", world.address("a"), ttl=77)
    since = len(world.cloud.requests)
    world.record_set(provider="cloudflare")
    world.expect_active()
    assert world.cloud.writes(since) == []


def test_a_proxied_name_stays_proxied_even_through_a_time_without_nodes(world):
    def proxied():
        return [record.get("proxied") for record in world.cloud.zones[world.zone].values()]

    world.add("a", "b")
    world.cloud.add_record(world.zone, "set", world.address("a"), proxied=True, ttl=1)
    since = len(world.cloud.requests)
    target = {"recordName": f"set.{world.zone}", "ttl": 120}
    world.record_set(provider="cloudflare", target=target)
    world.expect_published("a", "b")
    assert proxied() == [True, True]
    assert [each.method for each in world.cloud.writes(since)] == ["POST"]
    for name in "ab":
        world.edit(name, status=ready("False"))
    world.expect_records("set", ["192.0.2.0"])
    world.edit("b", status=ready())
    world.expect_published("b")
    assert proxied() == [True]


@pytest.mark.parametrize("provider", ["digitalocean", "cloudflare"])
def test_every_spelling_of_a_name_gives_the_same_records(world, provider):
    zone = world.zone
    spellings = {
        "www": "www",
        "full": f"full.{zone}",
        "dotted": f"dotted.{zone}.",
        "upper": f"UPPER.{zone.upper()}",
        "xn--bcher-kva": "Bücher",
        "@": f"{zone}.",
    }
    world.add("a", "b")
    for index, spelling in enumerate(spellings.values()):
        target = {"recordName": spelling}
        if provider == "digitalocean" and index % 2:
            target["zone"] = f"{zone.upper()}."
        world.record_set(f"s{index}", provider=provider, target=target)
    for name in spellings:
        world.expect_published("a", "b", name=name)
    world.edit("a", status=ready("False"))
    for name in spellings:
        world.expect_published("b", name=name)
    assert len(world.cloud.zones[zone]) == len(spellings)


def test_a_deletion_between_two_pages_hides_no_record_of_the_domain_itself(world, monkeypatch):
    cloud, serve = world.cloud, world.cloud._serve
    cloud.add_record(world.zone, "other", "192.0.2.1")
    cloud.add_record(world.zone, "other", "192.0.2.2")
    world.add("a", "b")
    world.record_set(target={"recordName": "@"})
    world.expect_published("a", "b", name="@")
    records = cloud.zones[world.zone]

    def deleting_before_page_two(method, target, *rest):
        others = [number for number, record in records.items() if record["name"] == "other"]
        if "?page=2" in target and len(others) == 2:
            del records[others[0]]
        return serve(method, target, *rest)

    monkeypatch.setattr(cloud, "_serve", deleting_before_page_two)
    world.edit("a", status=ready("False"))
    world.expect_published("b", name="@")


def test_a_full_name_in_another_domain_is_refused(world):
    world.add("a")
    world.record_set(target={"recordName": "www.example.org."})
    world.expect_error(KIND, "set", f"is not a name in {world.zone}")
    assert world.cloud.zones[world.zone] == {}


@pytest.mark.parametrize(("provider", "shortest"), [("digitalocean", 30), ("cloudflare", 60)])
def test_a_ttl_below_the_providers_minimum_is_raised_to_it(world, provider, shortest):
    world.add("a", "b")
    world.record_set(provider=provider, target={"recordName": f"set.{world.zone}", "ttl": 5})
    world.expect_published("a", "b")
    since = len(world.cloud.requests)
    world.edit("a", status=ready("False"))
    world.expect_published("b")
    assert [each["ttl"] for each in world.cloud.zones[world.zone].values()] == [shortest]
    assert [each.method for each in world.cloud.writes(since)] == ["DELETE"]


def test_cloudflares_cause_reaches_the_status(world):
    world.add("a", "b")
    world.cloud.add_record(world.zone, "set", world.address("a", 172), proxied=True)
    target = {"recordName": f"set.{world.zone}"}
    world.record_set(provider="cloudflare", target=target, addressType="InternalIP")
    world.expect_error(KIND, "set", "HTTP 400: DNS Validation Error: This target is not allowed")


def test_a_record_that_is_deleted_meanwhile_delays_nothing(world):
    world.add("a", "b")
    world.record_set()
    world.expect_published("a", "b")
    world.cloud.fail(f"DELETE .*{world.zone}", 404, times=1)
    world.edit("a", status=ready("False"))
    world.expect_published("b")


def test_an_edit_that_selects_nothing_leaves_the_records(world):
    world.add("a")
    world.record_set()
    world.expect_published("a")
    world.patch(KIND, "set", spec={"match": {"nodeLabel": "test=mistyped"}})
    world.expect_error(KIND, "set", "has not selected any address yet")
    assert world.cloud.records(world.zone, "set") == [world.address("a")]
    world.patch(KIND, "set", spec={"match": {"nodeLabel": f"{world.selector},!db"}})
    world.expect_active()
    world.remove("a")
    world.expect_published()


def test_huge_selectors_are_refused_one_by_one_and_take_little_room(world, running):
    selector = f"host in ({','.join(f'node-{n:06}' for n in range(100_000))})"
    world.add("a")
    for index in range(5):
        world.record_set(f"huge{index}", {"nodeLabel": selector})
    world.record_set()
    world.expect_published("a")
    for index in range(5):
        world.expect_error(KIND, f"huge{index}", "longer than the limit of 32,768 characters")
    assert len(running.dump()) < len(selector)


def test_changes_of_address_type_and_target_take_effect(world):
    world.add("a", metadata={"annotations": {RESERVED_IP: "9.9.9.9"}})
    world.add("b", metadata={"annotations": {RESERVED_IP: "nonsense"}})
    world.record_set(addressType="InternalIP")
    world.expect_records("set", [world.address("a", 172), world.address("b", 172)])
    world.edit("b", status={"addresses": [{"type": "InternalIP", "address": "8.8.8.8"}]})
    world.expect_records("set", [world.address("a", 172), "8.8.8.8"])
    world.patch(KIND, "set", spec={"addressType": RESERVED_IP})
    world.expect_records("set", ["9.9.9.9"])
    world.patch(KIND, "set", spec={"dnsRecordSet": {"recordName": "@"}})
    world.expect_records("@", ["9.9.9.9"])
    world.remove("a")
    world.expect_records("@", [])
    assert world.cloud.records(world.zone, "set") == ["9.9.9.9"]


def test_a_failure_is_reported_retried_by_the_schedule_and_cleared(world):
    world.add("a")
    world.cloud.fail(pattern := f"POST .*{world.zone}", 503)
    world.record_set()
    wait_for(lambda: len(world.cloud.calls(pattern)) == 3, "two retries")
    error = "Failed to update DNS: HTTP 503: stand-in says 503"
    assert world.status(KIND, "set") == {"state": "in-progress", "error": error}
    world.cloud.fail(pattern, None)
    becomes(lambda: world.status(KIND, "set"), {"state": "active"})
    first, second, third, fourth = (each.at for each in world.cloud.calls(pattern)[:4])
    assert min(second - first, third - second) >= 1
    assert fourth - third >= 5


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"provider": "aws"}, 'unknown provider "aws"'),
        ({"target": {"zone": ""}}, "invalid dnsRecordSet specification"),
        ({"target": {"zone": "../account"}}, "invalid dnsRecordSet specification: '../account'"),
        ({"target": {"recordName": "a\nb"}}, "invalid dnsRecordSet specification: 'a\\nb'"),
        ({"match": {"nodeLabel": "a,", "podLabel": "("}}, "Error parsing node selector: "),
        ({"match": {"podLabel": "a in b"}}, "Error parsing pod selector: "),
        ({"match": {"podNamespace": "a/secrets"}}, "Error reading podNamespace: 'a/secrets'"),
    ],
)
def test_a_bad_spec_is_reported_and_reaches_no_provider(world, given, error):
    world.add("a")
    since = len(world.cloud.requests)
    world.record_set(**given)
    status = wait_for(lambda: world.status(KIND, "set"), "a status")
    assert (status["state"], status["error"][: len(error)]) == ("error", error)
    assert world.cloud.calls("domains|account", since) == []


def test_a_zone_that_the_provider_lacks_is_reported(world):
    world.add("a")
    world.record_set(target={"zone": "bücher.example"})
    becomes(lambda: world.status(KIND, "set").get("error"), "Failed to update DNS: not found")
    assert world.cloud.calls("^GET /v2/domains/xn--bcher-kva.example/records")
