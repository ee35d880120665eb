"""What an OTLP receiver gets from a producer and a worker."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

from kubeshard import Key, tracing
from kubeshard.errors import SetupError
from kubeshard.store.inspection.key_report import key_report
from kubeshard_cli.sandbox.waiting import wait_for
from tests.operations.test_chart import variables
from tests.support.chart import helm, render
from tests.support.history_controller import HIDDEN_FORMS
from tests.support.installation import WIDGETS, Installation, logged
from tests.support.otlp import Receiver
from tests.support.servers import ROOT

TRACED = ROOT / "tests/support/traced_controller.py"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


def ancestry(receiver, name, **attributes):
    """A span of that name and all its ancestors, the root first, once they have all arrived."""

    def find():
        spans = {each.id: each for each in receiver.spans()}
        for span in spans.values():
            if span.name == name and attributes.items() <= span.attributes.items():
                chain = [span]
                while chain[0].parent in spans:
                    chain.insert(0, spans[chain[0].parent])
                return not chain[0].parent and chain
        return None

    return wait_for(find, f"the span {name}")


def request(receiver, name, ns, **more):
    return ancestry(receiver, name, **{"k8s.namespace.name": ns.name}, **more)


class TestOneInstallation:
    @pytest.fixture(scope="class")
    @classmethod
    def receiver(cls):
        with Receiver() as running:
            yield running

    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, cluster, receiver):
        with Installation(cluster) as site:
            site.variables |= {ENDPOINT: receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
            site.start_all(TRACED)
            site.settle()
            yield site

    def test_one_trace_runs_from_the_watch_event_to_the_request(self, site, ns, receiver):
        ns.widget("w", value=1)
        event, wait, reconcile, _, patch = chain = request(receiver, "PATCH widgets/status", ns)
        assert [(each.service, each.name) for each in chain] == [
            ("kubeshard-producer", "watch event Widget"),
            ("kubeshard-worker", "queue wait widget"),
            ("kubeshard-worker", "reconcile widget"),
            ("kubeshard-worker", "own"),
            ("kubeshard-worker", "PATCH widgets/status"),
        ]
        assert {each.trace for each in chain} == {event.trace}
        assert event.attributes["kubeshard.object"] == f"{ns.name}/w"
        assert wait.message.end_time_unix_nano <= reconcile.message.start_time_unix_nano
        assert reconcile.attributes["kubeshard.result"] == "success"
        assert patch.attributes["http.response.status_code"] == 200
        assert event.trace in [each["trace_id"] for each in logged(site.children[1], "^pass$")]
        key = Key("main", "widget", f"{ns.name}/w")
        [past] = wait_for(lambda: key_report(site.store, key).history, "the history")
        assert past.trace_id == event.trace

    def test_an_async_reconcile_nests_its_spans_too(self, site, ns, receiver):
        ns.group("g", 1)
        chain = request(receiver, "PATCH podgroups/status", ns)
        names = ["watch event PodGroup", "queue wait group", "reconcile group", "own"]
        assert [each.name for each in chain[:-1]] == names
        line = logged(site.children[1], "marking")[0]
        assert (line["trace_id"], line["span_id"]) == (chain[3].trace, chain[3].id)

    def test_requests_that_are_sent_in_parallel_are_all_in_the_trace(self, site, ns, receiver):
        ns.widget("w", padding="create many")
        own = request(receiver, "POST configmaps", ns)[-2]
        posts = [s for s in receiver.spans() if s.parent == own.id and s.name == "POST configmaps"]
        assert len(posts) == 20

    def test_an_event_in_a_scope_of_ctx_watch_begins_a_trace(self, site, ns, receiver):
        ns.widget("w", padding="watch pods")
        ns.expect_widget("w", count=0)
        site.wait_until_idle()
        ns.pod("p")
        trigger = {"kubeshard.trigger": f"a change of Pod {ns.name}/p"}
        assert ancestry(receiver, "reconcile widget", **trigger)[0].name == "watch event Pod"

    def test_no_span_holds_a_secret_value(self, site, ns, receiver):
        for order in ("keep", "quote", "send"):
            ns.widget(order, padding=f"{order} a secret")
        request(receiver, "PATCH secrets", ns)
        request(receiver, "GET configmaps", ns)
        request(receiver, "PATCH configmaps", ns, **{"http.response.status_code": 422})
        ancestry(receiver, "reconcile widget", **{"error.type": "ValueError"})
        owns = [each for each in receiver.spans() if each.name == "own" and each.message.events]
        assert owns[0].attributes == {"url.full": "https://example.com"}
        assert not any(form in body for body in receiver.bodies for form in HIDDEN_FORMS)


def test_the_producers_sampling_holds_in_the_worker_and_spans_are_sent_at_exit(site, ns, receiver):
    site.variables |= {ENDPOINT: receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "3600000"}
    ns.widget("listed", value=1)
    site.variables |= {"OTEL_SERVICE_NAME": "mine"}
    worker = site.launch("worker", WIDGETS, ready=False)
    site.variables |= {"OTEL_TRACES_SAMPLER": "always_off"}
    site.launch("producer", WIDGETS)
    ns.expect_widget("listed", value=1)
    ns.widget("unsampled", value=1)
    ns.expect_widget("unsampled", value=1)
    assert receiver.bodies == []
    site.stop(*site.children)
    assert worker.process.returncode == 0
    passes = [each for each in receiver.spans() if each.name == "reconcile widget"]
    found = {(each.service, each.attributes["kubeshard.key"]) for each in passes}
    assert {each for each in found if ns.name in each[1]} == {("mine", f"{ns.name}/listed")}


def test_a_collector_that_hangs_holds_up_neither_passes_nor_the_exit(site, ns, receiver):
    receiver.answering.clear()
    site.variables |= {
        ENDPOINT: receiver.url,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
        "OTEL_BSP_MAX_QUEUE_SIZE": "2",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
    }
    children = site.start_all(WIDGETS)
    for number in range(5):
        ns.widget(f"w{number}", value=1)
        ns.expect_widget(f"w{number}", value=1)
    wait_for(lambda: len(receiver.bodies) == 2, "each process to wait for the collector")
    site.stop(*children)
    assert [each.process.returncode for each in children] == [0, 0]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({ENDPOINT: "127.0.0.1:4318"}, f"{ENDPOINT} must begin with http://"),
        ({"OTEL_TRACES_EXPORTER": "jeager"}, "names 'jeager', which is not installed"),
        (
            {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"},
            "OTEL_EXPORTER_OTLP_PROTOCOL is 'http/json'",
        ),
        ({"OTEL_TRACES_EXPORTER": "console", "OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, given, complaint):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=complaint):
        tracing.start("test")


def test_a_missing_extra_is_named_if_the_variables_ask_for_tracing_and_stops_nothing(monkeypatch):
    monkeypatch.delitem(sys.modules, "kubeshard.tracing.export", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.setenv(ENDPOINT, "http://127.0.0.1:4318")
    monkeypatch.setattr(tracing, "log", log := Mock())
    tracing.start("test")
    assert tracing.spans is None
    assert f"{ENDPOINT} asks for tracing" in log.warning.call_args.args[0]
    for name, value in (("OTEL_TRACES_EXPORTER", "none"), ("OTEL_SDK_DISABLED", "True")):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            tracing.start("test")
            assert log.warning.call_count == 1


IMPORTS = """
import sys
from unittest.mock import Mock
from kubeshard_cli.__main__ import import_libraries_without_extras
import_libraries_without_extras()
import kubeshard_producer.producer, kubeshard_workers.worker
from kubeshard import tracing
tracing.start("test")
print([name for name in sys.modules if name.startswith(("opentelemetry", "kubeshard.tracing."))])
"""


def test_tracing_that_is_off_imports_nothing():
    assert subprocess.check_output([sys.executable, "-c", IMPORTS], text=True) == "[]\n"


def test_the_chart_passes_the_variables_to_producers_and_workers():
    given = {ENDPOINT: "http://collector:4318", "OTEL_TRACES_SAMPLER_ARG": 0.1}
    manifests = render(controllers=["podgroup"], tracing=given)
    for role in ("producer", "worker"):
        assert variables(manifests, role).items() >= {k: str(v) for k, v in given.items()}.items()
    refused = helm("template", "ks", values={"controllers": ["podgroup"], "tracing": {"a": "b"}})
    assert "OTEL_" in refused.stderr
