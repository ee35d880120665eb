"""`status`, `explain`, the autoscaler's figure, and liveness."""

import json
import signal
from functools import partial

import pytest

from kubeshard.store.inspection.diagnosis import diagnose
from kubeshard.store.inspection.overview import overview
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import commands
from tests.support.installation import WIDGETS, http, metric
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX


@pytest.fixture
def say(site):
    return partial(commands.say, site)


def says(say, arguments, *phrases):
    becomes(lambda: all(phrase in say(*arguments) for phrase in phrases) or say(*arguments), True)


def test_explain_follows_a_key_through_every_state(site, ns, proxy, say, tmp_path):
    (gate := tmp_path / "gate").touch()
    (fault := tmp_path / "fault").touch()
    explain = ("explain", "widget", f"{ns.name}/w")
    producer = site.launch("producer", WIDGETS, kubeconfig=site.through(proxy))
    says(say, explain, "No such object is cached", "widget knows no")
    assert "no producer has the controller wigdet" in say("explain", "wigdet", "a/b")
    ns.widget("w", value=1, blockedBy=str(gate), failsWhile=str(fault))
    says(say, explain, "Due for", "No live worker has widget and that shard.")
    worker = site.launch("worker", WIDGETS)
    says(say, explain, "Running on", f"-{worker.process.pid}-")
    site.client.hset(f"{PREFIX}failures", f"main\twidget\t{ns.name}/w", 30)
    gate.unlink()
    says(
        say, explain, "Backing off for 17m", "Last pass: error", "RuntimeError: <b>told</b> to fail"
    )
    says(say, ["status"], "failing: 1", f"{ns.name}/w", "told</b> to fail")
    fault.unlink()
    proxy.hold("/widgets")
    assert "has been made due" in say(*explain, "--retry")
    ns.expect_widget("w", value=1)
    version = ns.get("widgets", "w")["metadata"]["resourceVersion"]
    says(say, explain, "to show 1 of its writes", f"Widget {ns.name}/w: version {version}")
    assert metric(producer, "kubeshard_pending_expectations") == 1
    says(say, ["status"], "A watch lags")
    proxy.release()
    says(say, explain, "Idle until something changes.", "Last pass: success")
    says(say, ["status"], "All is well.")
    assert json.loads(say(*explain, "--json"))[0]["last"]["result"] == "success"


def test_explain_names_the_view_that_is_awaited_and_finds_an_objects_key(site, ns, proxy, say):
    proxy.fail("/pods", 403)
    ns.create("elasticquotas", "q")
    site.start_all("elasticquota", kubeconfig=site.through(proxy))
    awaited = (
        "Waiting until v1/Pod has been listed.",
        "The watch v1/Pod is failing.",
        "answered 403",
    )
    says(
        say,
        ("explain", "elasticquota", f"{ns.name}/q"),
        f"elasticquota {ns.name} in main",
        *awaited,
    )
    says(say, ["status"], "degraded", "1/2", "answered 403")


def test_status_sees_a_loss_of_data_before_the_producer_does(site, say):
    producer = site.launch("producer", WIDGETS)
    site.launch("worker", WIDGETS)
    says(say, ["status"], "All is well.")
    producer.process.send_signal(signal.SIGSTOP)
    try:
        site.client.hset(f"{PREFIX}meta", "run_id", "that of the server before a failover")
        state = overview(site.store)
    finally:
        producer.process.send_signal(signal.SIGCONT)
    assert {watch.state for watch in state.watches} == {"listing"}
    assert "as Redis was lost or away" in diagnose(state, [])[0]
    says(say, ["status"], "All is well.")


def test_status_and_the_autoscaler_tell_a_backlog_from_an_outage(site, ns, proxy, say):
    producer = site.launch("producer", "podgroup", kubeconfig=site.through(proxy), watch_silence=1)
    for name in "abc":
        ns.group(name, 1)
    becomes(lambda: http(producer.port, "/backlog"), (200, '{"due":3}'))
    says(say, ["status"], "Producers: 1   Workers: 0   Keys due: 3", "2/2", "SHARD")
    assert sum(each["due"] for each in json.loads(say("status", "--json"))["backlog"]) == 3
    proxy.refusing = True
    proxy.silence_open_connections()
    becomes(lambda: http(producer.port, "/backlog"), (200, '{"due":0}'))
    says(say, ["status"], "unreachable", "does not answer")
    wait_for(lambda: metric(producer, "kubeshard_watch_staleness_seconds") > 4, "the staleness")
    assert http(producer.port, "/healthz")[0] == 200
    site.stop(producer)
    says(say, ["status"], "Producers: 0", "unheld", "No producer is running")


def test_status_watches_through_an_outage(site):
    site.launch("producer", "podgroup")
    watching = site.kubeshard("status", "--watch", redis_url=site.redis_server.url)
    wait_for(lambda: "Producers: 1" in watching.output(), "the first screen")
    site.redis_server.stop()
    wait_for(lambda: "is unavailable" in watching.output(), "the outage")
    site.redis_server.start()
    wait_for(
        lambda: "Producers: 1" in watching.output().rpartition("unavailable")[2], "the recovery"
    )


ENDS_THE_WATCH = """
import sys
from kubeshard import Controller
from tests.support.widget_controller import Widget
from kubeshard_producer.translate import Translator

Translator.events = lambda *_: sys.exit()  # as a fault in the producer itself might
fatal = Controller("fatal", Widget)
fatal.reconcile(lambda widget, ctx: None)
"""


def test_a_dead_watch_thread_fails_liveness(site, ns, tmp_path):
    (tmp_path / "fatal.py").write_text(ENDS_THE_WATCH)
    producer = site.launch("producer", tmp_path / "fatal.py")
    assert http(producer.port, "/healthz")[0] == 200
    ns.widget("w")
    ended = "the watch of test.kubeshard.dev/v1/Widget in main has ended\n"
    becomes(lambda: http(producer.port, "/healthz"), (503, ended))
