"""The one event loop of a worker, on which all its `async` functions run.

A worker that has no such function never imports this module.
"""

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from itertools import dropwhile
from types import FrameType
from typing import Any

from kubeshard.log import log
from kubeshard.reconcile.async_pass import run_on_loop

_LOOK_EVERY = 0.5
_BLOCKED_FOR_GOOD = 30
_REPEAT_WARNING_AFTER = 600
_CANCEL_GRACE = 1
_RUNNERS = ("threading", "asyncio", "selectors", "contextlib", "kubeshard", "kubeshard_workers")
"""The packages whose frames are below those of the author's code."""


class EventLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.run_pass = partial(run_on_loop, self.loop)
        self._thread: threading.Thread | None = None
        self._holders: dict[asyncio.Task[None], None] = {}
        """The tasks in which `async` lifespans are open."""
        self._blocker = ""
        self._answered_at = time.monotonic()
        self._warned_at: dict[tuple[str, int | None], float] = {}

    def start(self, start_thread: Callable[[str, Callable[[], None]], threading.Thread]) -> None:
        self._thread = start_thread("event loop", self._run)
        start_thread("event loop watchdog", self._watch)

    def unhealthy(self) -> str | None:
        if ended := [task.get_name() for task in list(self._holders) if task.done()]:
            return f"{ended[0]} has ended before the worker"
        if self._blocker and time.monotonic() - self._answered_at > _BLOCKED_FOR_GOOD:
            return f"{self._blocker} has blocked the event loop for over {_BLOCKED_FOR_GOOD} s"
        return None

    @contextmanager
    def holding(self, name: str, manager: AbstractAsyncContextManager[Any]) -> Iterator[Any]:
        """Enters and leaves `manager` in one task, as task groups and many SDKs require."""
        entered: Future[Any] = Future()
        release = asyncio.Event()

        async def hold() -> None:
            task = asyncio.current_task()
            assert task
            task.set_name(name)
            self._holders[task] = None
            try:
                async with manager as value:
                    entered.set_result(value)
                    await release.wait()
            except BaseException as error:
                if entered.done():
                    log.error(f"{name} has failed: {error}", exc_info=error)
                else:
                    entered.set_exception(error)

        held = asyncio.run_coroutine_threadsafe(hold(), self.loop)
        try:
            yield entered.result()
        finally:
            self.loop.call_soon_threadsafe(release.set)
            held.result()

    def cancel(self, names: Collection[str]) -> None:
        """Cancels the tasks of these names, and gives them a moment to clean up."""

        async def cancel() -> None:
            if tasks := [task for task in asyncio.all_tasks() if task.get_name() in names]:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(cancel(), self.loop).result(_CANCEL_GRACE)

    def _run(self) -> None:
        while True:
            # asyncio lets these out of the loop, and also gives them to whoever awaits their task.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def _watch(self) -> None:
        """Names a task that the loop is running at two looks in a row, with no answer between."""
        answered = threading.Event()
        while True:
            answered.clear()
            self._blocker, self._answered_at = "", time.monotonic()
            self.loop.call_soon_threadsafe(answered.set)
            time.sleep(_LOOK_EVERY)
            while not answered.is_set():
                task = asyncio.current_task(self.loop)
                if not answered.wait(_LOOK_EVERY) and task is asyncio.current_task(self.loop):
                    self._report(task)

    def _report(self, task: asyncio.Task[Any] | None) -> None:
        assert self._thread and self._thread.ident
        stack = reversed(list(traceback.walk_stack(sys._current_frames()[self._thread.ident])))
        theirs = traceback.StackSummary.extract(dropwhile(_is_of_a_runner, stack))
        is_at_a_breakpoint = any(each.filename.endswith("/bdb.py") for each in theirs)
        if not theirs or is_at_a_breakpoint:
            return
        first, now = theirs[0], time.monotonic()
        self._blocker = f"{first.name} at {first.filename}:{first.lineno}"
        place = first.filename, first.lineno
        if now - self._warned_at.get(place, -_REPEAT_WARNING_AFTER) >= _REPEAT_WARNING_AFTER:
            self._warned_at[place] = now
            log.warning(
                f"{self._blocker} blocks the event loop, and so holds up every `async` function "
                "of this worker. Await an async library, or use `asyncio.to_thread`.",
                task=task.get_name() if task else "",
                stack="".join(traceback.format_list(theirs)),
            )


def _is_of_a_runner(entry: tuple[FrameType, int]) -> bool:
    return entry[0].f_globals.get("__name__", "").partition(".")[0] in _RUNNERS
