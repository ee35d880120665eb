"""`kubeshard run`: a producer and workers under one command."""

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kubeshard.errors import RedisUnavailable
from kubeshard.kube.fleet import Fleet
from kubeshard.log import log
from kubeshard.runtime.loading import load_controllers
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard_cli.children import KUBESHARD, Child, environment, interrupt_on_termination, stop_all
from kubeshard_cli.sandbox.install import servers
from kubeshard_cli.sandbox.redis_server import RedisServer


def run_together(settings: Settings, *, private_redis: bool) -> int:
    """Returns 0 when interrupted, and 1 if a process ends by itself."""
    # Checked here, so that a mistake is told once and not by every child.
    load_controllers(settings.controllers)
    Fleet(settings)
    interrupt_on_termination()
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        watched: dict[Child, str] = {}
        if private_redis:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeshard-")))
            redis = RedisServer(folder, _redis_program(), socket=True)
            stack.callback(redis.stop)
            watched[redis.child] = "private Redis"
            settings = replace(settings, redis_url=redis.url)
            log.info(f"to see the queues: kubeshard dashboard --redis-url {redis.url}")
        with contextlib.suppress(RedisUnavailable):  # the children report it, and wait
            Store(settings.redis_url, settings.shard_count).check(unused=private_redis)
        children: list[Child] = []
        stack.callback(stop_all, children)
        for index, role in enumerate(["producer", *["worker"] * settings.workers]):
            own = replace(settings, http_port=settings.http_port and settings.http_port + index)
            variables = os.environ | environment(**own.for_command(role))
            children.append(Child([*KUBESHARD, role], env=variables))
            watched[children[-1]] = role
        while not (ended := [role for child, role in watched.items() if not child.running]):
            time.sleep(0.2)
        log.error(f"the {ended[0]} has ended, so the rest is stopped")
        return 1
    return 0


def _redis_program() -> Path:
    found = shutil.which("valkey-server") or shutil.which("redis-server")
    return Path(found) if found else servers() / "valkey-server"
