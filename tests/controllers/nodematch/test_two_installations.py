"""Two installations that serve one controller in one cluster find each other, and only one buys."""

import time

from kubeshard.manifests.permissions import ROLL_CALL_PATH
from kubeshard.store.inspection.overview import overview
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.cloud import BUY
from tests.support.installation import Installation, logged, wait_for_log
from tests.support.objects import becomes
from tests.support.redis_keys import FLEET, PREFIX

KIND = "floatingippools"
HURRIED = """
from kubeshard_workers import roll_call
from kubeshard_workers.controllers.flipop import pools

roll_call._WHEN_ALONE, roll_call._FIRST_FOR, roll_call._GONE_AFTER = 0.5, 4, 5
"""


def test_the_later_installation_buys_only_once_the_first_has_gone(cluster, site, cloud, nodes):
    def version():
        return cluster.call("GET", ROLL_CALL_PATH)["metadata"]["resourceVersion"]

    def is_first(installation):
        return bool(installation.client.exists(f"{FLEET}first:main\tfloatingippool"))

    def bought(name):
        return len(nodes.get(KIND, name)["spec"]["ips"])

    site.variables = cloud.environment
    (controller := site.folder / "hurried.py").write_text(HURRIED)
    _, first = site.start_all(controller)
    wait_for(lambda: is_first(site), "the roll call")
    alone = version()
    site.client.flushall()
    wait_for(lambda: is_first(site), "the next roll call")
    site.client.hset(f"{PREFIX}meta", "claims_from", 0)  # no pass was running
    assert version() == alone

    with Installation(cluster) as moved:
        moved.variables = cloud.environment
        _, later = moved.start_all(controller)
        nodes.pool(desiredIPs=3, dns=False)
        for installation, worker, other, rank in [
            (site, first, moved, "first"),
            (moved, later, site, "later"),
        ]:
            text = wait_for_log(worker, "another installation")["event"]
            assert other.store.address in text and f"This one came {rank}" in text
            becomes(lambda each=installation: len(overview(each.store).problems), 1)
        becomes(lambda: bought("pool"), 3)

        site.stop(first)
        nodes.pool(name="next", desiredIPs=1, dns=False)
        stopped_at = time.time()
        becomes(lambda: bought("next"), 1)
        assert max(cloud.bought.values()) > stopped_at + 3  # it waited to see the other gone
        assert (len(logged(later, "bought")), len(cloud.calls(BUY))) == (1, 4)
        becomes(lambda: overview(moved.store).problems, [])
