"""One object's daemon: it starts the author's function, and starts it again when it fails."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.errors import KubeshardError, TerminalError
from kubeshard.log import log
from kubeshard.reconcile.api_exceptions import as_reported
from kubeshard.reconcile.awaited_calls import AwaitedCalls
from kubeshard.reconcile.daemon_context import DaemonContext, until_changed
from kubeshard.reconcile.daemon_object import DaemonObject, Version
from kubeshard.store.daemons.messages import ENDED, FAILING, RUNNING, Report
from kubeshard_workers.failures import describe
from kubeshard_workers.metrics import DAEMON_FAILURES

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1, 60
_RECOVERED_AFTER = 10


class Shared(NamedTuple):
    """What all the daemons of a subqueue have in common."""

    controller: Controller[Any]
    threads: Executor
    report: Callable[[Report], None]


class Daemon:
    """Only the event loop's thread uses it."""

    __slots__ = (
        "_error",
        "_failures",
        "_is_stopped",
        "_news",
        "_shared",
        "_subject",
        "_turn",
        "task",
    )

    def __init__(self, subject: DaemonObject, shared: Shared) -> None:
        self._subject = subject
        self._shared = shared
        self._news: asyncio.Event | None = None
        self._turn = asyncio.Lock()
        """Held while a thread makes one of the daemon's calls."""
        self._failures, self._error = 0, ""
        self._is_stopped = False
        self.task = asyncio.create_task(self._keep_running(), name=f"daemon of {subject.key}")
        """It ends only after `stop`, and then after the daemon's last call."""

    def stop(self) -> None:
        self._is_stopped = True
        self.task.cancel()

    def latest(self) -> Resource:
        return self._subject.latest.obj

    def news(self) -> Awaitable[object]:
        self._news = self._news or asyncio.Event()
        return self._news.wait()

    def note_version(self, cached: Version) -> None:
        self._subject.note_cached(cached)
        if self._news:
            self._news.set()
            self._news = None

    async def _keep_running(self) -> None:
        try:
            while not self._is_stopped:
                obj, started_at = self.latest(), time.monotonic()
                backoff = await self._run_once(obj)
                if not self._is_stopped:  # the function may have swallowed the cancellation
                    await self._await_next_run(obj, backoff, started_at)
        finally:
            # The next worker may start as soon as this task ends, so no write must be under way.
            await self._turn.acquire()

    async def _run_once(self, obj: Resource) -> float | None:
        """Returns the seconds until the next run, or None if that has to wait for a change."""
        function, calls = self._shared.controller.daemon_function, AwaitedCalls(self._offload)
        assert function
        loop = self.task.get_loop()
        recovery = loop.call_later(_RECOVERED_AFTER, self._note, RUNNING) if self._error else None
        try:
            await calls.supervise(function(obj, DaemonContext(calls, self._subject.context, self)))
        except BaseException as error:  # `sys.exit` must not end the loop
            if not self._is_stopped:
                return self._note_failure(as_reported(error))
            if not isinstance(error, asyncio.CancelledError | KubeshardError):
                self._log(f"daemon failed while it was being stopped: {error}", error)
        else:
            self._note(ENDED)
        finally:
            if recovery:
                recovery.cancel()
        return None

    async def _await_next_run(
        self, obj: Resource, backoff: float | None, started_at: float
    ) -> None:
        """`obj` is what the last run began with. Only a later change cuts a backoff short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(backoff):
                await until_changed(self, self.latest() if backoff else obj)
        # A daemon may itself have made that change, and must then not run in a tight loop.
        await asyncio.sleep(started_at + _FIRST_BACKOFF - time.monotonic())
        if not self._error:
            self._note(RUNNING)

    async def _offload(self, blocking: Callable[[], Any]) -> Any:
        """Makes the calls one after another, as a pass does.

        A thread cannot be cancelled, so a call keeps its turn even if nobody awaits it any more.
        Otherwise its write could land after a later one, such as that of a `finally` block.
        """
        await self._turn.acquire()
        try:
            call = self._shared.threads.submit(copy_context().run, blocking)
        except RuntimeError:  # no thread could be started
            self._turn.release()
            raise
        loop = self.task.get_loop()
        call.add_done_callback(lambda _: loop.call_soon_threadsafe(self._turn.release))
        return await asyncio.wrap_future(call)

    def _note_failure(self, error: BaseException) -> float | None:
        """Returns the seconds until the next try, or None if only a change can help."""
        DAEMON_FAILURES.labels(self._shared.controller.name).inc()
        self._failures += 1
        is_terminal = isinstance(error, TerminalError)
        if describe(error) != self._error:
            self._error = describe(error)
            self._report(FAILING, self._error)
            what = "refused, until the next change" if is_terminal else "failed"
            self._log(f"daemon {what}: {error}", error)
        delay: float = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self._failures - 1, 20))
        # Daemons that one outage has failed should not all come back at the same moment.
        return None if is_terminal else delay * random.uniform(1, 1.2)

    def _note(self, state: str) -> None:
        """For any state but FAILING."""
        self._failures, self._error = 0, ""
        self._report(state)

    def _report(self, state: str, error: str = "") -> None:
        self._shared.report(Report(self._subject.key.name, state, error))

    def _log(self, message: str, error: BaseException) -> None:
        cluster, controller, name = self._subject.key
        traceback = None if isinstance(error, KubeshardError) else error
        log.error(message, cluster=cluster, controller=controller, key=name, exc_info=traceback)
