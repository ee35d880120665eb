"""`make test-node`: builds the images, and runs these tests on a real node. Arguments go to pytest.

Each step runs in mount and PID namespaces of its own, so its mounts and processes end with it. A
node also has its own network namespace, from which no route leads out.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kubeshard_cli.children import interrupt_on_termination
from tests.node.images import build_images
from tests.node.node import NETWORKS
from tests.node.tools import mount_tools
from tests.support.chart import tool

_PRIVATE = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_PYTEST = (sys.executable, "-m", "pytest")
_STEP = "KUBESHARD_NODE_STEP"


def run_steps():
    if os.geteuid():
        sys.exit("make test-node needs root, to make namespaces and run containers")
    tool("helm")  # it is installed at first use, and the node has no network
    interrupt_on_termination()
    before = _container_cgroups()
    try:
        if failed := _start_step("images"):
            return failed
        codes = {_start_step(family, "--net", "--uts", "--ipc") for family in NETWORKS}
        return max(codes - {pytest.ExitCode.NO_TESTS_COLLECTED} or codes)
    finally:
        for cgroup in sorted(_container_cgroups() - before, reverse=True):
            with contextlib.suppress(OSError):  # it has processes, so it is not ours
                cgroup.rmdir()


def _start_step(name, *namespaces):
    command = (*_PRIVATE, *namespaces, sys.executable, "-m", "tests.node", *sys.argv[1:])
    return subprocess.call(command, env=os.environ | {_STEP: name, "TMPDIR": "/var/tmp"})


def _container_cgroups():
    """containerd makes these, and no namespace removes them."""
    root = Path("/sys/fs/cgroup")
    return {*root.glob("k8s.io/**"), *root.glob("*/k8s.io/**")}


def run_step(name):
    mount_tools()
    if name == "images":
        build_images()
        return
    # An IPv6-only node runs just the tests that are marked for it.
    chosen = ("-m", "ipv6" if name == "ipv6" else "not ipv6")
    options = ("-o", "testpaths=tests/node", "-o", "timeout=600", "-o", "markers=ipv6")
    os.execv(sys.executable, [*_PYTEST, f"--node={name}", *chosen, *options, *sys.argv[1:]])


if __name__ == "__main__":
    if os.getpid() == 1 and _STEP in os.environ:
        run_step(os.environ[_STEP])
    else:
        sys.exit(run_steps())
