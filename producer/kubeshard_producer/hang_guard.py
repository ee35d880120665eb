"""Notices a key function, `from_json` or `__post_init__` that does not return.

This user code runs on the watch's own thread, since passing each event to another thread would be
slow. The watch only notes which call it is in, and the producer's heartbeat checks that. Python
cannot kill a thread, so a stuck watch is abandoned for a new one. That version of the object is
then blocked: the new watch caches an error for it, and does not call the user's code.
"""

import ctypes
import threading
import time
from dataclasses import dataclass

from kubeshard.api.resource import Head
from kubeshard.api.view import View

Call = tuple[View, Head]

_LONGEST_TIMEOUT = 10.0
# Several heartbeats must see the same call, or a pause of the whole process would look like a hang.
_FEWEST_CHECKS = 3
# Extra seconds for each other watch that is in user code, since they compete for the GIL.
_PER_BUSY_WATCH = 0.1


@dataclass
class _Abandoned:
    thread: threading.Thread
    version: tuple[str, str, str]
    began: float
    is_interrupted: bool = False


class HangGuard:
    """One for each watch, passed on to the threads that replace it.

    Only the heartbeat changes it.
    """

    first_timeout = 1.0
    """Seconds until a call counts as hung. `kubeshard run --debug` lifts it."""

    def __init__(self) -> None:
        self._timeout = self.first_timeout
        self._call: Call | None = None
        self._seen_at, self._checks = 0.0, 0
        self._abandoned: list[_Abandoned] = []
        self.blocked: dict[tuple[str, str, str], str] = {}
        """An error message for each object version (see `version_in`) whose call has hung."""

    @property
    def stuck_threads(self) -> int:
        return len(self._abandoned)

    def gives_up_on(self, thread: threading.Thread, call: Call | None, busy_watches: int) -> bool:
        """True if the thread's current call has hung.

        That version of its object is then blocked.
        """
        now = time.monotonic()
        if call is not self._call:
            self._call, self._seen_at, self._checks = call, now, 0
        self._checks += 1
        timeout = self._timeout + _PER_BUSY_WATCH * (busy_watches - 1)
        if call is None or self._checks < _FEWEST_CHECKS or now - self._seen_at < timeout:
            return False
        self.blocked[version_in(*call)] = (
            "its key function, `from_json` or `__post_init__` does not return. "
            "Correct the object, or that code."
        )
        self._abandoned.append(_Abandoned(thread, version_in(*call), self._seen_at))
        return True

    def unblock_finished_calls(self) -> bool:
        """True if an abandoned call has returned after all, so that its object must be read again.

        The object is then unblocked and the timeout raised. A call that still runs after
        `_LONGEST_TIMEOUT` is interrupted.
        """
        was_slow = False
        for each in self._abandoned[:]:
            took = time.monotonic() - each.began
            if not each.thread.is_alive():
                self._abandoned.remove(each)
                if not each.is_interrupted:
                    self._timeout = max(self._timeout, min(2 * took, _LONGEST_TIMEOUT))
                    self.blocked.pop(each.version, None)
                    was_slow = True
            elif took > _LONGEST_TIMEOUT:
                each.is_interrupted = True
                _interrupt(each.thread)
        return was_slow

    def close(self) -> None:
        for each in self._abandoned:
            _interrupt(each.thread)


def version_in(view: View, head: Head) -> tuple[str, str, str]:
    return view.name, head.metadata.full_name, head.metadata.resource_version


def _interrupt(thread: threading.Thread) -> None:
    """Raises SystemExit in the thread.

    That ends a busy loop, but a blocking call must return first.
    """
    if thread.is_alive() and thread.ident:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
        )
