"""Runs an `async` function for a pass.

The pass keeps its thread, and with it its lease, its limits and its deadline. That thread hands the
function to the worker's event loop, and then makes the blocking calls that the function sends back,
one at a time. So the parts of a pass need no locks, and no call can outlast its pass.
"""

import asyncio
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from kubeshard.errors import Fenced
from kubeshard.reconcile.async_context import AsyncContext
from kubeshard.reconcile.awaited_calls import AsyncFunction, AwaitedCalls
from kubeshard.reconcile.context import Context


def run_on_loop(
    loop: asyncio.AbstractEventLoop, function: AsyncFunction, subject: object, ctx: Context
) -> None:
    """Returns once `function(subject, ctx)` has ended, and raises what that has raised."""
    requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    errors: list[BaseException] = []

    def offload(blocking: Callable[[], Any]) -> asyncio.Future[Any]:
        answer: Future[Any] = Future()
        requests.put(partial(copy_context().run, _answer, answer, blocking))
        return asyncio.wrap_future(answer)

    async def run() -> None:
        try:
            await _until_deadline(function, subject, ctx, AwaitedCalls(offload))
        except BaseException as error:  # `sys.exit` must not end the loop
            errors.append(error)
        finally:
            requests.put(None)

    tasks = []  # the loop holds its tasks only weakly
    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run(), name=str(ctx.key))))
    while request := requests.get():
        request()
    if errors:
        raise errors.pop()


async def _until_deadline(
    function: AsyncFunction, subject: object, ctx: Context, calls: AwaitedCalls
) -> None:
    try:
        async with asyncio.timeout(ctx.time_left) as deadline:
            await calls.supervise(function(subject, AsyncContext(calls, lambda: ctx)))
    except TimeoutError as error:
        if not deadline.expired():
            raise
        raise Fenced(
            "the pass has outlasted KUBESHARD_PASS_TIMEOUT, or its controller's `timeout`, "
            f"and was cancelled{_place_in(function, error.__cause__ or error)}"
        ) from None


def _place_in(function: AsyncFunction, error: BaseException) -> str:
    """Such as " at sdk.py:12": the line of `function` that the error came through, if one did."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code is getattr(function, "__code__", None):
            return f" at {frame.f_code.co_filename}:{line}"
    return ""


def _answer(answer: Future[Any], blocking: Callable[[], Any]) -> None:
    if answer.set_running_or_notify_cancel():
        try:
            answer.set_result(blocking())
        except BaseException as error:
            # An asyncio future refuses a StopIteration, and the function would wait for ever.
            is_refused = isinstance(error, StopIteration)
            answer.set_exception(RuntimeError(repr(error)) if is_refused else error)
