"""Ownership across clusters, losses of Redis and moves from flipop, and the allow-list."""

import json

import pytest

from kubeshard.runtime.loading import crds_of
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.controllers.nodematch.conftest import BOTH
from tests.controllers.nodematch.test_ownership import MISTYPED, POOLS, SETS
from tests.support.nodes import Nodes, next_second, ready
from tests.support.proxy import Proxy
from tests.support.servers import audited_server, denied

HOLDS = "kubeshard.dev/holds"


def test_what_flipop_managed_is_kept_with_no_annotation_and_the_oldest_wins(
    site, start, nodes, cloud
):
    nodes.add("a", "b")
    ip = cloud.new_ip(nodes.droplets["a"])
    held = {"state": "active", "providerID": f"digitalocean://{nodes.droplets['a']}"}
    for name in ("older", "newer"):
        nodes.pool([ip], name, dns=False)
        nodes.set_status(POOLS, name, ips={ip: held | {"nodeName": nodes.full("a")}})
        next_second()
    # Every node of one set was replaced during the move. The other set has lost its status.
    cloud.add_record(nodes.zone, "replaced", "203.0.113.1")
    nodes.record_set("replaced")
    nodes.set_status(SETS, "replaced", state="active")
    for address in ("203.0.113.2", nodes.address("a")):
        cloud.add_record(nodes.zone, "restored", address)
    nodes.record_set("restored")
    start(workers=2)
    for name in ("replaced", "restored"):
        nodes.expect_published("a", "b", name=name)
    nodes.expect_error(POOLS, "newer", f"{ip} belongs to FloatingIPPool {nodes.name}/older")
    nodes.expect_states({}, "newer")
    nodes.expect_states({ip: "active a"}, "older")
    site.wait_until_idle()
    assert nodes.annotation("a") == ip


def test_a_set_from_before_is_served_while_it_cannot_be_annotated(start, nodes, cloud):
    nodes.add("a")
    cloud.add_record(nodes.zone, "set", "203.0.113.1")
    nodes.record_set()
    nodes.set_status(SETS, "set", state="active")
    with denied(nodes.server, SETS):
        start()
        nodes.expect_published("a")
        nodes.expect_error(SETS, "set", "cannot annotate the resource")
    nodes.expect_active()


def test_the_allow_list_says_which_namespaces_may_use_which_zones(site, start, nodes, cloud):
    with Nodes(nodes.server, cloud) as stranger:
        stranger.zone = nodes.zone
        stranger.add("x")
        stranger.record_set()
        stranger.pool([cloud.new_ip()])
        next_second()
        nodes.add("a")
        nodes.record_set()
        start(dns_zones=f"{nodes.name}=*.EXAMPLE., elsewhere/{stranger.name}={nodes.zone}")
        nodes.expect_published("a")
        for plural, name in ((SETS, "set"), (POOLS, "pool")):
            stranger.expect_error(plural, name, f"may not use the zone {nodes.zone}")
    assert len(cloud.writes()) == 1
    refused = site.launch("worker", BOTH, ready=False, dns_zones="example.com")
    assert refused.process.wait(30) == 1
    assert "write NAMESPACE=ZONE" in refused.output()


@pytest.fixture(scope="module")
def far_server():
    with Sandbox() as sandbox:
        server = audited_server(sandbox, "far")
        server.install_crds(crds_of(BOTH.split(",")))
        yield server


@pytest.fixture
def fleet(site, start, nodes, cloud, far_server):
    """A second cluster, reached through `link`, whose pool holds the address `ip` and `www`."""
    with Nodes(far_server, cloud) as far, Proxy(far_server) as far.link:
        (folder := site.folder / "clusters").mkdir()
        (folder / "main").write_text(json.dumps(nodes.server.config(LIMITED)))
        (folder / "far").write_text(json.dumps(far_server.config(LIMITED, far.link.port)))
        far.zone = nodes.zone
        far.add("x", "y")
        nodes.add("a")
        # It is the oldest, which is no reason to take anything away from a holder.
        nodes.pool([cloud.new_ip(nodes.droplets["a"])], "old", dns=False)
        next_second()
        far.ip = cloud.new_ip(far.droplets["x"])
        far.pool([far.ip], "www")
        start(clusters_dir=folder)
        far.expect_records("www", [far.ip])
        yield far


def test_ownership_holds_across_clusters_and_through_a_flush(site, nodes, cloud, fleet):
    nodes.add("b")
    nodes.record_set("www", MISTYPED)
    ips = [*nodes.get(POOLS, "old")["spec"]["ips"], fleet.ip]
    nodes.patch(POOLS, "old", spec={"ips": ips})
    since, owner = len(cloud.requests), f"belongs to FloatingIPPool {fleet.name}/www in cluster far"
    nodes.expect_error(SETS, "www", owner)
    nodes.expect_error(POOLS, "old", owner)
    site.client.flushall()
    for plural, name in ((SETS, "www"), (POOLS, "old")):
        nodes.set_status(plural, name, error=None)
    for plural, name in ((SETS, "www"), (POOLS, "old")):
        nodes.expect_error(plural, name, owner)
    assert cloud.writes(since) == []
    fleet.edit("x", status=ready("False"))
    fleet.expect_states({fleet.ip: "active y"}, "www")


@pytest.mark.parametrize("outage", ["hangs", "404"])
def test_a_cluster_that_cannot_be_read_loses_nothing_and_holds_up_no_other(
    nodes, cloud, fleet, outage
):
    if outage == "hangs":
        fleet.link.hold(".")
    else:
        fleet.link.fail(".", 404)
    nodes.add("b", "c")
    nodes.record_set("new")
    nodes.record_set("www")
    nodes.pool([fleet.ip, free := cloud.new_ip()], match={"nodeLabel": nodes.selector}, dns=False)
    nodes.expect_published("a", "b", "c", name="new")
    nodes.expect_error(SETS, "www", "is left alone")
    nodes.expect_error(POOLS, "pool", "may belong to a pool in cluster far")
    nodes.expect_states({free: "active b"})
    assert (cloud.holders[fleet.ip], cloud.records(nodes.zone, "www")) == (
        fleet.droplets["x"],
        [fleet.ip],
    )
    fleet.link.release()


def test_of_two_holders_the_newer_gives_way(site, start, nodes, cloud):
    """As when a cluster joins the fleet with a pool that lists the same address."""
    nodes.add("a")
    ip = cloud.new_ip(nodes.droplets["a"])
    for name in ("older", "newer"):
        nodes.pool([ip], name, dns=False)
        uid = nodes.get(POOLS, name)["metadata"]["uid"]
        note = json.dumps({"uid": uid, "assets": [["digitalocean", ip, ""]]})
        nodes.patch(POOLS, name, metadata={"annotations": {HOLDS: note}})
        next_second()
    start()
    nodes.expect_error(POOLS, "newer", "belongs to")
    nodes.expect_states({ip: "active a"}, "older")
    assert ip not in nodes.get(POOLS, "newer")["metadata"]["annotations"][HOLDS]
