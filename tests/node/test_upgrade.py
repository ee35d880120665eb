"""From the released commit's chart and image to this one's, and back."""

from tests.node.images import CURRENT, RELEASED, released_tree
from tests.node.workloads import continuous_change, expect_a_group_to_run
from tests.support.objects import Namespace

VALUES = {"controllers": ["podgroup", "elasticquota"], "dashboard": {"enabled": True}}


def worker_images(release):
    return {pod["status"]["containerStatuses"][0]["image"] for pod in release.pods("worker")}


def test_an_upgrade_and_its_rollback_lose_no_work(release, ns):
    old = VALUES | {"image": {"tag": "released"}}
    release.helm("install", values=old, chart=released_tree() / "helm")
    release.wait_until_ready()
    assert worker_images(release) == {RELEASED}
    [valkey] = release.pods("valkey")

    with continuous_change(ns):
        release.helm("upgrade", values=VALUES)
        release.wait_until_ready()
    assert worker_images(release) == {CURRENT}
    assert [pod["metadata"]["uid"] for pod in release.pods("valkey")] == [valkey["metadata"]["uid"]]
    assert release.restarts() == {}
    expect_a_group_to_run(ns, "afterwards")

    with Namespace(ns.server) as other, continuous_change(other):
        release.helm("rollback")
        release.wait_until_ready()
    assert worker_images(release) == {RELEASED}
