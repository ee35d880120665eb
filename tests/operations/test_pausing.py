"""`kubeshard pause`, `kubeshard resume`, and RQ's own `suspend` and `resume`."""

import json

import pytest
from click.testing import CliRunner
from rq import Worker
from rq.cli import main as rq

from kubeshard.key import Key
from kubeshard.store.connection import Store
from kubeshard.store.fleet.pauses import pause, pauses, resume
from kubeshard.store.inspection.key_report import key_report
from kubeshard_cli.main import main
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import Installation, http, logged, metric
from tests.support.objects import becomes

SOURCE = """
from kubeshard import *

class Status(Fields):
    one: int = 0
    two: int = 0

class Widget(Resource, api="test.kubeshard.dev/v1"):
    status: Status

one, two = Controller("one", Widget), Controller("two", Widget)
one.reconcile(lambda widget, ctx: ctx.patch_status(widget, one=1))
two.reconcile(lambda widget, ctx: ctx.patch_status(widget, two=2))
"""


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    with Installation(cluster) as site:
        site.source = tmp_path_factory.mktemp("pausing") / "two.py"
        site.source.write_text(SOURCE)
        site.producer, site.worker = site.start_all(site.source)
        yield site


def say(site, *words, command=main, code=0):
    flag = "--redis-url" if command is main else "--url"
    result = CliRunner().invoke(command, [*words, flag, site.redis_server.url])
    assert result.exit_code == code, result.output
    return result.output


def obeyed(site, what, *words, command=main):
    """Runs the command, and waits until the worker has heard of the pause."""
    before = len(logged(site.worker, f"pause of {what} has begun"))
    say(site, *words, command=command)
    wait_for(lambda: len(logged(site.worker, f"pause of {what} has begun")) > before, "the pause")


def stays_due(site, ns, controller):
    """Waits until the key has been due for two of the worker's looks at all its shards."""
    key = Key(site.server.name, controller, f"{ns.name}/w")
    wait_for(lambda: (key_report(site.store, key).due_for or 0) > 2, "the key to stay due")


def test_a_paused_controller_waits_while_others_run_and_loses_nothing(running, ns):
    obeyed(running, "one", "pause", "one")
    ns.widget("w")
    ns.expect_widget("w", two=2)
    stays_due(running, ns, "one")
    assert ns.status("widgets", "w") == {"two": 2}
    assert metric(running.producer, "kubeshard_paused", controller="one") == 1
    assert metric(running.producer, "kubeshard_paused", controller="two") == 0
    assert metric(running.producer, "workqueue_depth", controller="one") >= 1
    becomes(lambda: json.loads(http(running.producer.port, "/backlog")[1]), {"due": 0})
    explained = say(running, "explain", "one", f"{ns.name}/w")
    assert "The pause of one holds it back, until `kubeshard resume one`." in explained
    assert "busy" not in explained
    assert "pause" not in say(running, "explain", "two", f"{ns.name}/w")
    assert "kubeshard resume one" in say(running, "status")
    assert "The pause of one holds" in say(running, "requeue", "one", f"{ns.name}/w")
    assert "pause" not in say(running, "requeue", "two")
    assert "Still paused: one, until `kubeshard resume one`" in say(running, "resume", code=1)
    assert say(running, "resume", "one") == "Resumed one.\n"
    ns.expect_widget("w", one=1, two=2)


def test_a_paused_cluster_also_binds_a_worker_that_starts_later(running, ns):
    say(running, "pause", "--cluster", "ma*")
    running.stop(running.worker)
    ns.widget("w")
    running.worker = running.launch("worker", running.source)
    stays_due(running, ns, "two")
    assert ns.status("widgets", "w") == {}
    say(running, "resume", "--cluster", "main")
    ns.expect_widget("w", one=1, two=2)


def test_rq_suspend_stops_every_pass_until_rq_resume(running, ns):
    obeyed(running, "everything", "suspend", command=rq)
    ns.widget("w")
    stays_due(running, ns, "one")
    assert ns.status("widgets", "w") == {}
    becomes(lambda: [each.get_state() for each in Worker.all(running.client)], ["suspended"])
    say(running, "resume", command=rq)
    ns.expect_widget("w", one=1, two=2)
    becomes(lambda: [each.get_state() for each in Worker.all(running.client)], ["idle"])


def test_a_suspension_with_a_duration_ends_by_itself(running, ns):
    obeyed(running, "everything", "suspend", "--duration", "600", command=rq)
    [found] = pauses(running.store)
    assert 0 < found.ends_in <= 600
    ns.widget("w")
    running.client.pexpire("rq:suspended", 1)
    ns.expect_widget("w", one=1, two=2)


def test_a_name_that_is_unknown_or_empty_pauses_nothing(running):
    assert "no producer has the controller three" in say(running, "pause", "three", code=1)
    assert "no producer watches prod" in say(running, "pause", "--cluster", "prod", code=1)
    assert "a name is empty" in say(running, "pause", "", code=1)
    assert say(running, "resume") == "Nothing is paused.\n"


def test_a_loss_of_data_ends_every_pause_and_the_waiting_work_is_done(running, ns):
    obeyed(running, "one", "pause", "one")
    obeyed(running, "everything", "pause")
    ns.widget("w")
    before = len(logged(running.worker, "pause of .* has ended"))
    running.client.flushall()
    ns.expect_widget("w", one=1, two=2)
    ended = [each["event"] for each in logged(running.worker, "pause of .* has ended")[before:]]
    assert sorted(ended) == ["the pause of everything has ended", "the pause of one has ended"]
    assert "Paused" not in say(running, "status")


def test_a_full_redis_can_be_paused_and_resumed(sandbox):
    server = sandbox.redis()
    store = Store(server.url, 1)
    server.client.config_set("maxmemory", 1)
    pause(store)
    pause(store, cluster="a b", controller="one")
    assert [each.resume_command for each in pauses(store)] == [
        "kubeshard resume",
        "kubeshard resume one --cluster 'a b'",
    ]
    assert resume(store)
    assert resume(store, cluster="a b", controller="one")
    assert pauses(store) == []
