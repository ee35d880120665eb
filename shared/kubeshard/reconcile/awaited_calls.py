"""The blocking calls that one run of an `async` function makes through its context.

Each is handed to a thread, so that it does not hold up the event loop. Python only warns of a
coroutine that is never awaited. Here that would be a lost write, so it is an error.
"""

import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Generator
from inspect import CORO_CLOSED, getcoroutinestate
from typing import Any, NoReturn, TypeVar

from kubeshard.errors import Fenced, KubeshardError, TerminalError

T = TypeVar("T")

AsyncFunction = Callable[[Any, Any], Coroutine[Any, Any, None]]
Offload = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a blocking function away from the event loop."""


class AwaitedCalls:
    """Only the event loop's thread uses it."""

    def __init__(self, offload: Offload) -> None:
        self._offload = offload
        self._unfinished: dict[_Call[Any], None] = {}
        self._has_ended = False

    def make(self, name: str, blocking: Callable[[], T]) -> Coroutine[Any, Any, T]:
        """Called by the method `name` of a context, which the author's code has called."""
        author = sys._getframe(2)
        place = f"{author.f_code.co_filename}:{author.f_lineno}"
        call = _Call(f"`{name}` at {place}", self.run(blocking), self._unfinished)
        self._unfinished[call] = None
        return call

    async def run(self, blocking: Callable[[], T]) -> T:
        if self._has_ended:
            raise Fenced("this `ctx` was used after the function that it was given to had ended")
        result: T = await self._offload(blocking)
        return result

    async def supervise(self, function: Awaitable[None]) -> None:
        """Awaits the author's function, and raises if that has left a call unfinished."""
        try:
            await function
        except Exception as error:
            # A failed call may well keep the function from awaiting its other calls. Any other
            # error is likely to come from using a call as if it were its result.
            if isinstance(error, TerminalError) or not isinstance(error, KubeshardError):
                self._refuse_unfinished(only_unstarted=True)
            raise
        else:
            self._refuse_unfinished(only_unstarted=False)
        finally:
            self._has_ended = True
            for call in [each for each in self._unfinished if not each.has_started]:
                call.close()  # or Python would warn of it too

    def _refuse_unfinished(self, *, only_unstarted: bool) -> None:
        for call in self._unfinished:
            if not (only_unstarted and call.has_started):
                call.refuse()


class _Call(Coroutine[Any, Any, T]):
    """A coroutine that knows where it was made, and leaves `unfinished` when it ends."""

    def __init__(
        self, description: str, coroutine: Coroutine[Any, Any, T], unfinished: dict[Any, None]
    ) -> None:
        self._description = description
        self._coroutine = coroutine
        self._unfinished = unfinished
        self.has_started = False

    def refuse(self) -> NoReturn:
        raise TypeError(f"{self._description} was not awaited: put `await` before it")

    def __bool__(self) -> bool:
        """Otherwise `if ctx.is_first_installation():` would always be true."""
        self.refuse()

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
        self.has_started = True
        try:
            return method(*arguments)
        finally:
            if getcoroutinestate(self._coroutine) == CORO_CLOSED:
                self._unfinished.pop(self, None)


def place_in(function: Callable[..., Any], error: BaseException) -> str:
    """Such as " at sdk.py:12": the line of `function` that the error came through, if one did."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code is getattr(function, "__code__", None):
            return f" at {frame.f_code.co_filename}:{line}"
    return ""
