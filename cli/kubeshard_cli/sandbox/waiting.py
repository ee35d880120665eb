"""Waiting on a condition, and finding a port to listen on."""

import socket
import time
from collections.abc import Callable
from typing import TypeVar

from kubeshard.errors import KubeshardError, SetupError
from kubeshard_cli.children import Child

T = TypeVar("T")

_handed_out: set[int] = set()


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


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _handed_out:  # an earlier caller may not be listening yet
            _handed_out.add(port)
            return port
