"""`make test-node`: builds the images, and runs these tests on a real node. Arguments go to pytest.

Each step runs in mount and PID namespaces of its own, so its mounts and processes end with it. A
node also has its own network namespace, from which no route leads out.
"""

import contextlib
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from kubeshard_cli.children import interrupt_on_termination
from kubeshard_cli.sandbox.waiting import wait_for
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
            # After an interruption, its processes take a moment to end.
            wait_for(partial(_try_to_remove, cgroup), f"{cgroup} to empty")


def _start_step(name, *namespaces):
    command = (*_PRIVATE, *namespaces, sys.executable, "-m", "tests.node", *sys.argv[1:])
    temporary = {"TMPDIR": "/var/tmp", "KUBECACHEDIR": "/var/tmp/kube"}  # the step's own tmpfs
    return subprocess.call(command, env=os.environ | temporary | {_STEP: name})


def _container_cgroups():
    """containerd makes these, and no namespace removes them."""
    root = Path("/sys/fs/cgroup")
    return {*root.glob("k8s.io/**"), *root.glob("*/k8s.io/**")}


def _try_to_remove(cgroup):
    with contextlib.suppress(OSError):
        cgroup.rmdir()
    return not cgroup.exists()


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
