from pathlib import Path

import pytest
from my_controller import Website, serve

from kubeshard import TerminalError
from kubeshard.testing import FakeContext

HERE = Path(__file__).parent


def test_a_website_gets_a_deployment_and_becomes_ready(kubeshard):
    kubeshard.run(HERE / "my_controller.py")
    kubeshard.apply(HERE / "website.yaml")
    kubeshard.settle()
    assert kubeshard.get("deployment", "blog")["spec"]["replicas"] == 2

    kubeshard.patch("deployment", "blog", status={"replicas": 2, "readyReplicas": 2})
    kubeshard.settle()
    [ready] = kubeshard.get("website", "blog")["status"]["conditions"]
    assert (ready["status"], ready["observedGeneration"]) == ("True", 1)

    kubeshard.patch("deployment", "blog", spec={"replicas": 9})
    kubeshard.settle()
    assert kubeshard.get("deployment", "blog")["spec"]["replicas"] == 2


def test_an_unpinned_image_is_refused():
    ctx = FakeContext()
    site = ctx.add(Website, {"metadata": {"name": "blog"}, "spec": {"image": "nginx:latest"}})
    with pytest.raises(TerminalError):
        serve(site, ctx)
    assert ctx.applied == []
