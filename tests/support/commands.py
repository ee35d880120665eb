"""Runs the commands that only look at an installation's Redis."""

import json
import subprocess

from kubeshard_cli.children import KUBESHARD, environment


def say(site, *arguments):
    variables = environment(redis_url=site.redis_server.url)
    done = subprocess.run([*KUBESHARD, *arguments], env=variables, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def status(site):
    return json.loads(say(site, "status", "--json"))
