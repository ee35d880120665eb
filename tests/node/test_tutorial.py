"""The tutorial's commands, taken from its page."""

import os
import re
import sys
from pathlib import Path

import pytest

from kubeshard_cli.children import environment
from tests.node.release import PATIENCE, Release
from tests.node.tools import run
from tests.support.chart import tool
from tests.support.objects import becomes
from tests.support.servers import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def block(language, holding):
    return next(b for b in re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL) if holding in b)


@pytest.fixture
def shell(node, tmp_path):
    programs = (Path(sys.executable).parent, tool("helm").parent, node.programs, os.environ["PATH"])
    variables = environment(kubeconfig=node.server.kubeconfig)
    variables |= {"PATH": ":".join(map(str, programs)), "HOME": str(tmp_path)}

    def run_commands(text):
        text = text.replace("/path/to/kubeshard", str(ROOT)).replace("YOUR_IMAGE", "kubeshard")
        return run("bash", "-eo", "pipefail", "-c", text, cwd=tmp_path, env=variables)

    yield run_commands
    Release(node.server, "website").uninstall()
    run_commands("kubectl delete -f website.yaml")


def test_the_websites_pods_run_and_a_changed_controller_reaches_it(shell, tmp_path):
    source = block("python", "def serve")
    (tmp_path / "my_controller.py").write_text(source)
    (tmp_path / "website.yaml").write_text(block("yaml", "kind: Website"))
    shell(block("sh", "kubeshard crds").partition("kubeshard run")[0])

    def message():
        return shell("kubectl get website blog -o jsonpath='{.status.conditions[0].message}'")

    deploy = block("sh", "chart-values")
    shell(deploy)
    becomes(message, "2 of 2 replicas are ready", PATIENCE)

    (tmp_path / "my_controller.py").write_text(source.replace("replicas are ready", "pods serve"))
    shell(deploy.replace("helm install", "helm upgrade"))
    becomes(message, "2 of 2 pods serve", PATIENCE)
