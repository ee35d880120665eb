"""Waiting on a condition, and reserving a port to listen on."""

import atexit
import socket
import time
from collections.abc import Callable
from typing import TypeVar

from kubeshard.errors import KubeshardError, SetupError
from kubeshard_cli.children import Child

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise KubeshardError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(0.1, pause * 1.3)
    return value


def wait_until_serving(child: Child, name: str, probe: Callable[[], object]) -> None:
    """`probe` raises until the server answers."""

    def serving() -> bool:
        if not child.running:
            last_words = child.output().strip().rpartition("\n")[2]
            raise SetupError(f"{name} ended while starting: {last_words}")
        try:
            probe()
        except Exception:
            return False
        return True

    wait_for(serving, f"{name} to start", timeout=90)


def wait_until_listening(child: Child, name: str, port: int) -> None:
    wait_until_serving(child, name, lambda: socket.create_connection(("127.0.0.1", port)).close())


def reserved_port() -> int:
    """A free port that stays reserved before its server listens, and while that restarts.

    A socket that is bound and never listens holds it. The server can still bind it, through
    SO_REUSEADDR.
    """
    keeper = socket.socket()
    keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    keeper.bind(("", 0))
    atexit.register(keeper.close)
    port: int = keeper.getsockname()[1]
    return port
