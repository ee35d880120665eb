"""`kubeshard run --debug`: a producer and a worker in this process, which has the terminal.

A breakpoint stops only its own thread. The others go on, and keep renewing the leases.
"""

import contextlib
import math
import os
import pdb
import signal
import sys
import termios
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from types import FrameType
from typing import Any, Protocol

from kubeshard.errors import SetupError
from kubeshard.runtime.loading import module_name
from kubeshard.settings import Settings
from kubeshard_producer.hang_guard import HangGuard
from kubeshard_producer.producer import Producer
from kubeshard_workers.worker import Worker

_DAY = 86400
_STOP_WITHIN = 3


class _Stoppable(Protocol):
    def run(self) -> None: ...

    def stop(self) -> None: ...


class _Debugger(pdb.Pdb):
    """Gives the prompt to one thread at a time, until that thread continues."""

    _terminal = threading.Lock()
    _has_terminal = False

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        self._has_terminal = self._has_terminal or self._terminal.acquire()
        super().interaction(frame, traceback)

    def set_continue(self) -> None:
        super().set_continue()
        if self._has_terminal:
            self._has_terminal = False
            self._terminal.release()

    def set_quit(self) -> None:
        """Ends the run. Failing only the pass would retry it, and stop at the same breakpoint."""
        os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait()


def run_in_this_process(settings: Settings) -> None:
    """Returns if the producer or the worker ends by itself. The controllers are loaded already."""
    # By its module's name, a controller's file is found and not run a second time.
    modules = tuple(map(module_name, settings.controllers))
    if len(set(modules)) < len(set(settings.controllers)):
        raise SetupError("--debug cannot run two controller files of the same name: rename one")
    settings = replace(settings, controllers=modules, pass_timeout=_DAY)
    producer = Producer(settings)
    for controller in producer.controllers:
        controller.timeout = None
    HangGuard.first_timeout = math.inf  # for a breakpoint in a key function
    worker = Worker(replace(settings, http_port=settings.http_port and settings.http_port + 1))
    services: list[_Stoppable] = [producer, worker]
    if any(controller.webhooks for controller in producer.controllers):
        from kubeshard.webhook.temporary import TemporaryWebhook

        services.append(TemporaryWebhook(replace(settings, http_port=None)))
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = _break
    with contextlib.ExitStack() as stack:
        if sys.stdin.isatty():  # a prompt that is interrupted leaves the terminal without echo
            stack.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        running = {_start(service): service for service in services}
        stack.callback(_stop, running)
        for ended in wait(running, return_when=FIRST_COMPLETED).done:
            ended.result()


def _break(*_: object, **__: object) -> None:
    _Debugger(nosigint=True).set_trace(sys._getframe(1))


def _start(service: _Stoppable) -> Future[None]:
    """On a daemon thread, unlike an executor's, since one may never leave its prompt."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            service.run()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _stop(running: dict[Future[None], _Stoppable]) -> None:
    for service in running.values():
        service.stop()
    wait(running, _STOP_WITHIN)
