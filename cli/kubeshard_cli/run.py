"""`kubeshard run`: a producer and workers under one command."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kubeshard.errors import RedisUnavailable, SetupError
from kubeshard.kube.fleet import Fleet
from kubeshard.log import log
from kubeshard.runtime.loading import load_controllers, run_checks
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard_cli.children import KUBESHARD, Child, environment, interrupt_on_termination, stop_all
from kubeshard_cli.sandbox.install import servers
from kubeshard_cli.sandbox.redis_server import RedisServer

Roles = dict[Child, str]
"""Processes, each with what messages call it."""


def run_together(settings: Settings, *, private_redis: bool, reload: bool, debug: bool) -> int:
    """Returns 0 when interrupted, and 1 if a process ends by itself."""
    if debug and (reload or settings.workers > 1):
        raise SetupError("--debug runs everything in one process: leave out --reload and --workers")
    # Checked here, so that a mistake is told once and not by every child. With `reload`, a
    # mistake in a controller only waits for the next edit.
    controllers = [] if reload and settings.controllers else load_controllers(settings.controllers)
    run_checks(controllers, Fleet(settings))
    has_webhooks = any(controller.webhooks for controller in controllers)
    interrupt_on_termination()
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        own_redis: Roles = {}
        if private_redis:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeshard-")))
            redis = RedisServer(folder, _redis_program(), socket=True)
            stack.callback(redis.stop)
            own_redis[redis.child] = "private Redis"
            settings = replace(settings, redis_url=redis.url)
            log.info(f"to see the queues: kubeshard dashboard --redis-url {redis.url}")
        with contextlib.suppress(RedisUnavailable):  # the children report it, and wait
            Store(settings.redis_url, settings.shard_count).check(unused=private_redis)
        if debug:
            from kubeshard_cli.debug import run_in_this_process

            run_in_this_process(settings)
            return 1
        if reload:
            _run_each_version(settings, own_redis)
        children = {} if reload else stack.enter_context(_started(settings, has_webhooks))
        while not (ended := _ended(own_redis | children)):
            time.sleep(0.2)
        log.error(f"the {ended} has ended, so the rest is stopped")
        return 1
    return 0


@contextlib.contextmanager
def _started(settings: Settings, has_webhooks: bool) -> Iterator[Roles]:
    commands = [["producer"], *[["worker"]] * settings.workers]
    if has_webhooks:
        commands.append(["webhook", "--temporary"])
    children: Roles = {}
    try:
        for index, (role, *flags) in enumerate(commands):
            own = replace(settings, http_port=settings.http_port and settings.http_port + index)
            variables = os.environ | environment(**own.for_command(role))
            # Even if this process is killed, the webhook must unregister, or it would block writes.
            ending = signal.SIGTERM if role == "webhook" else signal.SIGKILL
            children[Child([*KUBESHARD, role, *flags], env=variables, if_orphaned=ending)] = role
        yield children
    finally:
        stop_all(list(children))


def _run_each_version(settings: Settings, own_redis: Roles) -> None:
    """Restarts the processes after each edit. Returns only if the private Redis has ended."""
    from kubeshard_cli.reload import Sources

    # Python would reuse a file's bytecode after an edit that keeps its size within one second.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    sources = None
    while True:
        sources = Sources(settings.controllers, sources)
        with contextlib.ExitStack() as version:
            started = _started(settings, sources.has_webhooks)
            children = {} if sources.error else version.enter_context(started)
            if sources.error:
                log.error(f"nothing runs until the next edit: {sources.error}")
            for edited in sources.edits():
                if _ended(own_redis):
                    return
                if edited:
                    log.info(f"restarting, since {edited} has changed")
                    break
                if ended := _ended(children):
                    log.error(f"nothing runs until the next edit: the {ended} has ended")
                    version.close()
                    children = {}


def _ended(processes: Roles) -> str | None:
    return next((role for child, role in processes.items() if not child.running), None)


def _redis_program() -> Path:
    found = shutil.which("valkey-server") or shutil.which("redis-server")
    return Path(found) if found else servers() / "valkey-server"
