"""`explain` shows each key's last passes that wrote or failed."""

import json
import re

import pytest

from kubeshard import Key
from kubeshard.store import keys
from kubeshard.store.inspection.key_report import key_report
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import history_controller
from tests.support.commands import say
from tests.support.history_controller import HIDDEN_FORMS
from tests.support.installation import Installation
from tests.support.objects import becomes


@pytest.fixture(scope="module")
def site(cluster):
    with Installation(cluster) as installation:
        installation.start_all(history_controller.__file__)
        installation.settle()
        yield installation


@pytest.fixture
def history(site, ns):
    return lambda name: key_report(site.store, Key("main", "widget", f"{ns.name}/{name}")).history


def story(passes):
    return [(str(each.trigger), each.result, *map(str, each.writes)) for each in passes]


def test_explain_says_what_woke_each_pass_and_what_it_wrote(site, ns, history):
    name, pod = f"{ns.name}/w", f"{ns.name}/p"
    ns.widget("w", padding="count pods")
    wait_for(lambda: history("w"), "the first write")
    site.wait_until_idle()
    ns.pod("p", metadata={"labels": {"widget": "w"}})
    write = f"updated Widget {name}: status.count"
    expected = [
        (f"a change of Pod {pod}", "success", write),
        (f"a change of Widget {name}", "success", write),
    ]
    becomes(lambda: story(history("w")), expected)
    site.wait_until_idle()
    assert story(history("w")) == expected  # the echoes' passes wrote nothing
    text = say(site, "explain", "widget", name)
    assert re.search(rf"woken by a change of Pod {pod}; waited \S+s, ran \S+s\n +{write}\n", text)
    [report] = json.loads(say(site, "explain", "widget", name, "--json"))
    newest = report["history"][0]
    assert newest["trigger"] == {"reason": "changed", "kind": "Pod", "name": pod}
    assert newest["writes"][0]["fields"] == ["status.count"]
    assert newest["took"] > 0 <= newest["waited"]
    assert report["findings"][0]["text"] in text
    ns.delete("widgets", "w")
    becomes(lambda: history("w"), [])


def test_an_echo_and_a_wake_are_named(site, ns, history, tmp_path):
    name = f"{ns.name}/sleeper"
    ns.widget("sleeper", countTo=2, failsWhile=str(fault := tmp_path / "fault"))
    ns.expect_widget("sleeper", count=2, value=0)
    becomes(lambda: str(history("sleeper")[0].trigger), f"its own write to Widget {name}")
    site.wait_until_idle()
    fault.touch()
    ns.widget("waker", padding="wake")
    woken = f"ctx.wake in widget {ns.name}/waker"
    wait_for(lambda: (woken, "error") in story(history("sleeper")), "the woken pass")
    fault.unlink()


def test_a_history_holds_no_value(site, ns, history):
    ns.widget("keeper", padding="keep a secret")
    wait_for(lambda: history("keeper"), "the Secret")
    ns.patch("secrets", "keeper", stringData={"password": "edited"})
    update = f"updated Secret {ns.name}/keeper: "
    wait_for(lambda: story(history("keeper"))[0][-1].startswith(update), "the repair")
    assert "data.password" in history("keeper")[0].writes[0].fields
    ns.widget("quoter", padding="quote a secret")
    wait_for(lambda: history("quoter") and history("quoter")[0].times > 1, "some retries")
    retries, first = history("quoter")
    assert (retries.trigger.reason, first.trigger.reason) == ("retry", "changed")
    assert re.fullmatch(r"ValueError at history_controller.py:\d+", first.error)
    stored = [site.client.lrange(key, 0, -1) for key in site.client.keys(keys.HISTORY.name("*"))]
    assert stored
    assert not any(form in each for one in stored for each in one for form in HIDDEN_FORMS)


def test_writes_beyond_the_first_few_are_counted(ns, history):
    ns.widget("many", padding="create many")
    [only] = wait_for(lambda: history("many"), "the creates")
    assert str(only.writes[0]) == f"created ConfigMap {ns.name}/many-0"
    assert 0 < only.more_writes == 20 - len(only.writes)
