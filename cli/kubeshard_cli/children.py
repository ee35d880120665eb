"""Child processes that never outlive this one."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from kubeshard.settings import variable_of

# -P, or a user's `queue.py` in the working folder would replace the standard one.
KUBESHARD = (sys.executable, "-P", "-m", "kubeshard_cli")

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Child:
    """A child process. Create it on the main thread, as Linux kills it when its creator ends."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        if_orphaned: signal.Signals = signal.SIGKILL,
    ) -> None:
        self.log = log
        self.port = 0
        """The port that it listens on, if the code that started it has set this."""
        with ExitStack() as files:
            output = files.enter_context(log.open("ab")) if log else None
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                # Ctrl-C reaches only the parent, which then stops its children in order.
                start_new_session=True,
                preexec_fn=partial(die_with_parent, if_orphaned),
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def stop_all(children: Sequence[Child], grace: float = 30) -> None:
    for child in children:
        child.process.terminate()
    for child in children:
        try:
            child.process.wait(grace)
        except subprocess.TimeoutExpired:
            child.kill()


def interrupt_on_termination() -> None:
    """Makes SIGTERM and a closed terminal unwind the program as Ctrl-C does, but only once."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in signals:
        signal.signal(number, interrupt)


def environment(**settings: object) -> dict[str, str]:
    """This process's environment with exactly these settings, and none of the user's."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("KUBESHARD_") and name != "KUBECONFIG"
    }
    for name, value in settings.items():
        if value is not None:
            variables[variable_of(name)] = (
                ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            )
    return variables


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, by)
