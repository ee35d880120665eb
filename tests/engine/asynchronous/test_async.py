"""`async` controllers and lifespans, in real workers."""

import subprocess
import sys
from pathlib import Path

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.asynchronous import async_controller
from tests.engine.asynchronous.async_controller import Sdk, plain
from tests.support.installation import Installation, http, logged, wait_for_log
from tests.support.objects import Namespace, becomes

SOURCE = Path(async_controller.__file__)


def line_of(text):
    lines = SOURCE.read_text().splitlines()
    return f"{SOURCE}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


@pytest.fixture(scope="module")
def site(cluster):
    with Installation(cluster) as installation:
        _, installation.worker = installation.run(SOURCE, lifespans={plain: Sdk("supplied")})
        yield installation


@pytest.fixture
def ns(site):
    with Namespace(site.server) as namespace:
        yield namespace
    becomes(lambda: namespace.items("widgets"), [])  # the finalizer needs the worker


def test_an_async_reconcile_reads_writes_and_finalizes(site, ns):
    ns.widget("a", value=1, do="own")
    ns.expect_widget("a", value=1, note="3 3 0")
    assert not logged(site.worker, "AlreadyExists|already exists")  # it read its own writes
    ns.delete("widgets", "a")
    becomes(lambda: ns.items("widgets") + ns.items("configmaps"), [])


def test_passes_wait_together_on_one_loop_and_get_the_value_that_a_test_supplies(ns):
    for n in range(5):
        ns.widget(f"w{n}", value=n, do="meet")
    for n in range(5):
        ns.expect_widget(f"w{n}", value=n, note="supplied")


def test_the_deadline_cancels_a_pass_and_its_key_runs_again(site, ns, tmp_path):
    (gate := tmp_path / "gate").touch()
    ns.widget("a", value=1, do="hang", gate=str(gate))
    failure = wait_for_log(site.worker, "was cancelled")
    assert f"cancelled at {line_of('for ever')}" in failure["event"]
    assert logged(site.worker, "^cleaned up$")
    ns.expect_widget("a", value=1, note="supplied")


def test_a_forgotten_await_fails_the_pass_and_names_the_line(site, ns):
    ns.widget("a", do="forget")
    failure = wait_for_log(site.worker, "was not awaited")
    assert f"`patch_status` at {line_of('lost')}" in failure["event"]
    assert failure["key"] == f"{ns.name}/a"


def test_a_coroutine_that_blocks_the_loop_is_named(site, ns, tmp_path):
    (gate := tmp_path / "gate").touch()
    ns.widget("a", value=1, do="block", gate=str(gate))
    warning = wait_for(
        lambda: [w for w in logged(site.worker, "blocks the event") if "sleep" in w["stack"]],
        "the warning",
    )[0]
    gate.unlink()
    assert warning["event"].startswith(f"obey at {line_of('time.sleep')} blocks")
    assert f"{ns.name}/a" in warning["task"]
    ns.expect_widget("a", value=1, note="supplied")


def test_sys_exit_in_a_task_fails_only_its_pass(site, ns):
    ns.widget("a", do="exit")
    wait_for_log(site.worker, "reconcile failed: told to exit")
    ns.widget("b", value=2)
    ns.expect_widget("b", value=2, note="supplied")
    assert http(site.worker.port, "/healthz")[0] == 200


def test_lifespans_open_before_the_first_pass_and_close_in_reverse(site, ns):
    site.stop(site.worker)
    ns.widget("a", value=1)
    worker = site.launch("worker", SOURCE)
    ns.expect_widget("a", value=1, note="real")
    ns.delete("widgets", "a")
    becomes(lambda: ns.items("widgets"), [])
    site.stop(worker)
    closed = [each["event"] for each in logged(worker, "closed|failed")]
    assert closed == ["async lifespan closed", "plain lifespan closed"]


def test_a_lifespan_that_cannot_start_ends_the_worker(site, tmp_path):
    (source := tmp_path / "broken.py").write_text(
        f"{SOURCE.read_text()}\n@widgets.lifespan\nasync def database():\n"
        "    raise ConnectionError('no route')\n    yield\n"
    )
    worker = site.launch("worker", source, ready=False)
    assert worker.process.wait(60) != 0
    assert "the lifespan database could not start: ConnectionError: no route" in worker.output()
    assert "plain lifespan closed" in worker.output()


def test_a_worker_without_async_controllers_loads_no_event_loop():
    script = (
        "import sys, kubeshard_workers.worker, kubeshard.owners\n"
        "print([name for name, module in list(sys.modules.items())"
        " if name.startswith('kubeshard') and 'asyncio' in vars(module)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
