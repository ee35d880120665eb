"""Runs the released commit, as a peer in benchmarks and as the old side of an upgrade."""

import compileall
import os
import subprocess
from contextlib import contextmanager

from tests.support.servers import ROOT

COMMIT = "b371319"
_PACKAGES = ("shared", "producer", "workers", "cli")


class NoHistoryError(Exception):
    pass


def variables(folder):
    """Unpacks the released code from git, and returns the variables that make a process run it."""
    tree = folder / f"release-{COMMIT}"
    if not tree.exists():
        archive = subprocess.run(
            ["git", "archive", COMMIT, *_PACKAGES], cwd=ROOT, capture_output=True
        )
        if archive.returncode:
            raise NoHistoryError(f"this checkout lacks the released commit {COMMIT}")
        tree.mkdir()
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
        # Otherwise its first process would be timed while it compiles every module.
        compileall.compile_dir(tree, quiet=1)
    return {"PYTHONPATH": os.pathsep.join(str(tree / each) for each in _PACKAGES)}


@contextmanager
def code(sandbox):
    """Every process that the sandbox starts meanwhile runs the released code.

        with released.code(world.sandbox), contenders.kubeshard(world) as running: ...

    Its Redis keys have format 1, so this tree's `Store` does not see them.
    """
    before = sandbox.variables
    sandbox.variables = before | variables(sandbox.folder)
    try:
        yield
    finally:
        sandbox.variables = before
