"""The blocking calls that one run of an `async` function makes through its context.

Each is handed to a thread, so that it does not hold up the event loop. Python only warns of a
coroutine that is never awaited. Here that would be a lost write, so it is an error.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator
from inspect import CORO_CLOSED, CORO_CREATED, getcoroutinestate
from typing import Any, TypeVar

from kubeshard.errors import Fenced, KubeshardError, TerminalError

T = TypeVar("T")

AsyncFunction = Callable[[Any, Any], Coroutine[Any, Any, None]]
Offload = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a blocking function away from the event loop."""


class AwaitedCalls:
    def __init__(self, offload: Offload) -> None:
        self._offload = offload
        self._unfinished: dict[Coroutine[Any, Any, Any], str] = {}
        """Each with its name and the line that made it."""
        self._forgotten = ""
        """The same for a call that was dropped without being awaited."""
        self._task: asyncio.Task[Any] | None = None
        """Set while the author's function runs."""

    def make(self, name: str, blocking: Callable[[], T]) -> Coroutine[Any, Any, T]:
        """Called by the method `name` of a context, which the author's code has called."""
        return self._track(name, self.run(blocking))

    def track(self, name: str, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """Like `make`, for a call that needs no thread."""
        return self._track(name, coroutine)

    async def run(self, blocking: Callable[[], T]) -> T:
        if self._forgotten:
            raise _not_awaited(self._forgotten)
        if not self._task:
            raise Fenced("this `ctx` was used after the function that it was given to had ended")
        result: T = await self._offload(blocking)
        return result

    async def supervise(self, function: Awaitable[None]) -> None:
        """Awaits the author's function, and raises if that has left a call unfinished."""
        self._task = task = asyncio.current_task()
        assert task
        try:
            await function
        except asyncio.CancelledError:
            if self._task:  # it has not come from `_interrupt`
                raise
            task.uncancel()
            raise _not_awaited(self._forgotten) from None
        except Exception as raised:
            error = _without_group(raised)
            # A failed call may well keep the function from awaiting its other calls. Any other
            # error is likely to come from using a call as if it were its result.
            is_failed_call = isinstance(error, KubeshardError) and not isinstance(
                error, TerminalError
            )
            if not is_failed_call and (call := self._forgotten or self._first(only_unstarted=True)):
                raise _not_awaited(call) from None
            if error is raised:
                raise
            raise error from error.__cause__
        else:
            if call := self._forgotten or self._first(only_unstarted=False):
                raise _not_awaited(call)
        finally:
            self._task = None
            for coroutine in filter(_is_unstarted, self._unfinished):
                coroutine.close()  # or Python would warn of it too

    def _track(self, name: str, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        if self._forgotten:
            coroutine.close()
            raise _not_awaited(self._forgotten)
        author = sys._getframe(3)  # past `make` or `track`, and the context's method
        self._unfinished[coroutine] = f"`{name}` at {author.f_code.co_filename}:{author.f_lineno}"
        return _Call(self, coroutine)

    def _first(self, *, only_unstarted: bool) -> str:
        calls = self._unfinished.items()
        return next((name for each, name in calls if _is_unstarted(each) or not only_unstarted), "")

    def _note_dropped(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """A daemon may never return or make another call, so its function is interrupted."""
        coroutine.close()
        if self._task and not self._forgotten:
            self._forgotten = self._unfinished[coroutine]
            self._task.get_loop().call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()


class _Call(Coroutine[Any, Any, T]):
    """A coroutine that tells its `AwaitedCalls` when it ends, or is dropped before it begins."""

    __slots__ = ("_calls", "_coroutine")

    def __init__(self, calls: AwaitedCalls, coroutine: Coroutine[Any, Any, T]) -> None:
        self._calls = calls
        self._coroutine = coroutine

    def __del__(self) -> None:
        if _is_unstarted(self._coroutine):
            self._calls._note_dropped(self._coroutine)

    def __bool__(self) -> bool:
        """Otherwise `if ctx.is_first_installation():` would always be true."""
        if _is_unstarted(self._coroutine):
            raise _not_awaited(self._calls._unfinished[self._coroutine])
        return True

    def __await__(self) -> Generator[Any, Any, T]:
        return self  # type: ignore[return-value]  # it has all the methods of a generator

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return self._step(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._coroutine.throw, *error)

    def close(self) -> None:
        self._step(self._coroutine.close)

    def _step(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        finally:
            if getcoroutinestate(self._coroutine) == CORO_CLOSED:
                self._calls._unfinished.pop(self._coroutine, None)


def _without_group(error: Exception) -> Exception:
    """A `TaskGroup` wraps errors, but their type decides whether and when to try again."""
    while isinstance(error, ExceptionGroup) and len({*map(type, error.exceptions)}) == 1:
        error = error.exceptions[0]
    return error


def _is_unstarted(coroutine: Coroutine[Any, Any, Any]) -> bool:
    return getcoroutinestate(coroutine) == CORO_CREATED


def _not_awaited(call: str) -> TypeError:
    return TypeError(f"{call} was not awaited: put `await` before it")
