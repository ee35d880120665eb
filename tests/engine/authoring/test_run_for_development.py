"""`kubeshard run --reload` and `--debug`."""

import subprocess
import time

import pytest

from kubeshard.store.timing import LEASE
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import wait_for

CONTROLLER = """
from prometheus_client import Counter
from kubeshard import Controller, Resource

class ConfigMap(Resource, api="v1"):
    data: dict[str, str]

Counter("registered_once", "Fails if this file is run twice in one process.")
maps = Controller("maps", ConfigMap, timeout={timeout})

@maps.reconcile
def reconcile(obj, ctx):
    if obj.metadata.full_name == "{namespace}/a":
        {body}
"""


@pytest.fixture
def data(cluster, ns):
    """Creates the ConfigMap, and returns a function that reads its data."""
    path = f"/api/v1/namespaces/{ns.name}/configmaps"
    cluster.call("POST", path, {"metadata": {"name": "a"}})
    return lambda: cluster.call("GET", f"{path}/a").get("data")


def test_reload_follows_a_local_module_and_survives_a_syntax_error(site, ns, data, tmp_path):
    body = "from words import WORD; ctx.patch(obj, data={'word': WORD})"
    controller, words = tmp_path / "maps.py", tmp_path / "words.py"
    controller.write_text(source := CONTROLLER.format(timeout=None, namespace=ns.name, body=body))
    words.write_text("WORD = 'one'")
    run = site.kubeshard(
        "run", "--reload", controllers=controller, kubeconfig=site.server.kubeconfig
    )
    wait_for(lambda: data() == {"word": "one"}, "the first version", 90)

    (tmp_path / "unrelated.py").touch()
    (tmp_path / "saved").write_text("WORD = 'two'")
    (tmp_path / "saved").replace(words)
    wait_for(lambda: data() == {"word": "two"}, "the edited module", 90)
    assert "unrelated" not in run.output()

    controller.write_text("def broken(:")
    wait_for(lambda: "SyntaxError" in run.output(), "the error", 90)
    controller.write_text(source.replace("'word'", "'mended'"))
    wait_for(lambda: data() == {"mended": "two"}, "the mended controller", 90)
    run.process.terminate()
    assert run.process.wait(60) == 0


def test_a_pass_writes_after_sitting_at_a_breakpoint(cluster, ns, data, tmp_path):
    body = "\n        ".join(["seen = {}", "breakpoint()", "ctx.patch(obj, data=seen)"])
    controller, log = tmp_path / "maps.py", tmp_path / "log"
    controller.write_text(CONTROLLER.format(timeout=1, namespace=ns.name, body=body))
    variables = environment(controllers=controller, kubeconfig=cluster.kubeconfig, pass_timeout=2)
    with log.open("w") as output:
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        run = subprocess.Popen([*KUBESHARD, "run", "--debug"], env=variables, bufsize=0, **streams)
    try:
        wait_for(lambda: "(Pdb)" in log.read_text(), "the prompt", 90)
        time.sleep(LEASE + 1)  # the passing of this time is what is tested
        run.stdin.write(b"seen['typed'] = 'yes'\ncontinue\n")
        wait_for(lambda: data() == {"typed": "yes"}, "the write")

        cluster.call("PATCH", f"/api/v1/namespaces/{ns.name}/configmaps/a", {"data": {"b": "c"}})
        run.stdin.write(b"quit\n")
        assert run.wait(60) == 0, log.read_text()
    finally:
        run.kill()
        run.wait()
