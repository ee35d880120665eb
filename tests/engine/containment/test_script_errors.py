"""An error inside a Lua script is reported as our bug, and holds up as little as it can."""

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.commands import say, status
from tests.support.installation import WIDGETS, http, logged, wait_for_log
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX


def test_a_key_that_breaks_a_script_fails_alone(site, ns, tmp_path):
    (gate := tmp_path / "gate").touch()
    _, worker = site.start_all(WIDGETS)
    site.client.set(f"{PREFIX}subscriptions:main\twidget\t{ns.name}/at-claim", "not a set")
    ns.widget("at-claim")
    ns.widget("at-finish", blockedBy=str(gate), refusal="no")
    wait_for_log(worker, "^pass$")
    site.client.set(f"{PREFIX}stopped", "not a hash")
    gate.unlink()
    becomes(lambda: len(logged(worker, "bug in kubeshard")), 2)
    site.client.delete(f"{PREFIX}stopped")
    ns.widget("good", value=1)
    ns.expect_widget("good", value=1)
    failing = {each["name"].partition("/")[2]: each for each in status(site)["failing_keys"]}
    assert failing.keys() == {"at-claim", "at-finish"}
    assert "bug in kubeshard" in failing["at-claim"]["error"]
    assert not logged(worker, "unavailable")
    assert http(worker.port, "/healthz")[0] == 200


def test_a_script_that_fails_as_a_whole_is_no_outage_and_fails_liveness(site, ns):
    _, worker = site.start_all(WIDGETS)
    site.client.set(f"{PREFIX}timers", "not a sorted set")
    wait_for(lambda: "bug in kubeshard" in http(worker.port, "/healthz")[1], "liveness to fail")
    wait_for(
        lambda: "has failed at workqueue/exchange.lua:" in say(site, "status"), "status to tell"
    )
    assert not logged(worker, "unavailable")
    site.client.delete(f"{PREFIX}timers")
    ns.widget("w", value=1)
    ns.expect_widget("w", value=1)
    assert http(worker.port, "/healthz")[0] == 200


def test_a_key_that_a_terminal_error_has_stopped_is_in_status_until_it_is_mended(site, ns):
    site.start_all(WIDGETS)
    ns.widget("w", refusal="the size is negative")
    report = wait_for(lambda: (found := status(site))["stopped"] and found, "the stopped key")
    assert (report["ok"], report["stopped_keys"][0]["error"]) == (False, "the size is negative")
    ns.patch("widgets", "w", spec={"refusal": ""})
    wait_for(lambda: status(site)["ok"], "all to be well")
