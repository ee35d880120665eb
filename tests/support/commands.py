"""Runs the commands that end by themselves."""

import json
import subprocess
import tempfile
from pathlib import Path

from kubeshard_cli.children import environment
from tests.support.forking import ForkedProcess


def kubeshard(*arguments, **settings):
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = ForkedProcess(arguments, environment(**settings), stdout=stdout, stderr=stderr)
        try:
            code = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, stdout.read_text(), stderr.read_text())


def say(site, *arguments):
    done = kubeshard(*arguments, redis_url=site.redis_server.url)
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def status(site):
    return json.loads(say(site, "status", "--json"))
