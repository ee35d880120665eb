"""Starts `kubeshard` commands by forking a process that has imported the libraries already.

The tests start about a thousand processes, and importing is most of what each costs. A forked one
runs the same entry point with its own arguments and environment. The fault runs, the demo, the
chart's tests and the examples start theirs in the ordinary way.
"""

import atexit
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
from unittest.mock import patch

from kubeshard_cli.__main__ import TUNABLES, start
from kubeshard_cli.children import Child, die_with_parent


class ForkedChild(Child):
    def __init__(self, arguments, *, log, env):
        self.log, self.port = log, 0
        self.process = ForkedProcess(arguments, env, stdout=log, stderr=log)


class ForkedProcess:
    """The part of `subprocess.Popen` that the tests use. The streams are paths."""

    def __init__(self, arguments, env, *, stdout, stderr):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.support.preloaded"])
        # Only a program that is starting reads this variable.
        with patch.dict(os.environ, GLIBC_TUNABLES=TUNABLES):
            multiprocessing.forkserver.ensure_running()
        for path in (stdout, stderr):
            path.touch()
        self.args = [str(each) for each in arguments]
        self._process = context.Process(target=_run, args=(self.args, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(arguments, env, stdout, stderr):
    os.setsid()
    die_with_parent()
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    # Among these is the pipe that keeps the fork server alive, which has to end with the tests.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update({"GLIBC_TUNABLES": TUNABLES, **env})
    sys.argv = ["kubeshard", *arguments]
    try:
        start()
    finally:
        atexit._run_exitfuncs()  # multiprocessing ends a process without them
