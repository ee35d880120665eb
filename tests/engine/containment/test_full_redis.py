"""A full Redis says what fills it, and frees itself once that is deleted."""

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.commands import say, status
from tests.support.installation import WIDGETS
from tests.support.objects import Namespace


@pytest.mark.parametrize("cure", ["deleted", "shrunk", "deleted while no producer runs"])
def test_work_resumes_by_itself_once_the_cause_is_gone(site, ns, cure):
    producer, _ = site.start_all(f"{WIDGETS},podgroup")
    names = [f"big-{n}" for n in range(20)]
    site.client.config_set("maxmemory", site.client.info()["used_memory"] + 8_000_000)
    for name in names:
        ns.widget(name, padding="x" * 500_000)
    wait_for(lambda: "out of memory" in str(status(site)["watches"]), "the watch to be refused")
    # From here on even the smallest call is refused, as when small objects take the last bytes.
    site.client.config_set("maxmemory", site.client.info()["used_memory"] - 1_500_000)
    report = wait_for(lambda: (s := status(site))["memory"]["is_full"] and s, "a full Redis")
    largest = report["memory"]["largest"][0]
    assert (largest["kind"], largest["namespace"], report["ok"]) == ("Widget", ns.name, False)
    assert 4e6 < largest["size"] < 10e6
    assert len(report["workers"]) == 1
    assert ns.name in say(site, "status").partition("Redis uses")[2]
    with Namespace(site.server) as other:
        other.widget("same-kind", value=1)
        other.group("other-kind", 1)
        if "no producer" in cure:
            site.stop(producer)
        for name in names:
            if cure == "shrunk":
                ns.patch("widgets", name, spec={"padding": ""})
            else:
                ns.delete("widgets", name)
        if "no producer" in cure:
            site.launch("producer", f"{WIDGETS},podgroup", ready=False)
        other.expect_widget("same-kind", value=1)
        other.expect_group("other-kind", "Pending")
        report = wait_for(lambda: (s := status(site))["ok"] and s, "all to be well")
        assert report["memory"]["largest"][0]["size"] < 20_000
