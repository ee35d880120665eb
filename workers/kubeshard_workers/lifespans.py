"""Opens the controllers' lifespans before a worker's first pass, and closes them after its last."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

from kubeshard.api.controller import Controller
from kubeshard.errors import SetupError
from kubeshard.log import log

if TYPE_CHECKING:
    from kubeshard_workers.event_loop import EventLoop


class Lifespans:
    def __init__(self, controllers: Sequence[Controller[Any]]) -> None:
        # One that several controllers have registered runs once.
        self._generators = {
            registered: generator
            for controller in controllers
            for registered, generator in controller.lifespans.items()
        }
        self.values: dict[Callable[[], Any], Any] = {}
        """What each has yielded."""
        self.opening = ""
        """Names the one that the worker is waiting for, if there is one."""

    @contextmanager
    def opened(self, loop: "EventLoop | None") -> Iterator[None]:
        """Raises `SetupError` if one fails to start, after closing those that had started."""
        with ExitStack() as stack:
            for registered, generator in self._generators.items():
                self.opening = name = f"the lifespan {registered.__name__}"
                manager: AbstractContextManager[Any]
                try:
                    if inspect.isasyncgenfunction(generator):
                        assert loop
                        manager = loop.holding(name, asynccontextmanager(generator)())
                    else:
                        manager = contextmanager(generator)()
                    self.values[registered] = manager.__enter__()
                except SetupError:
                    raise
                except Exception as error:
                    cause = traceback.format_exception_only(error)[-1].strip()
                    log.error(f"{name} has failed: {error}", exc_info=error)
                    raise SetupError(f"{name} could not start: {cause}") from None
                stack.callback(_close, name, manager)
            self.opening = ""
            yield


def _close(name: str, manager: AbstractContextManager[Any]) -> None:
    """The code after the `yield` runs however the worker ends, even without a `finally`."""
    try:
        manager.__exit__(None, None, None)
    except Exception as error:
        log.error(f"{name} has failed: {error}", exc_info=error)
