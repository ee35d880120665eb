"""Notices a key function, `from_json` or `__post_init__` that does not return.

They run on their watch's own thread, since a hand-over to another would slow every event. The
thread only notes which call it is in, and the producer's heartbeat looks at that. Python cannot
end a blocked thread, so the watch is replaced by one that refuses this version of the object.
"""

import ctypes
import threading
import time
from dataclasses import dataclass

from kubeshard.api.resource import Head
from kubeshard.api.view import View

Call = tuple[View, Head]

_FIRST_PATIENCE, _MOST_PATIENCE = 1.0, 10.0
_FEWEST_LOOKS = 3  # time alone would also count a pause of the whole process
_PER_BUSY_WATCH = 0.1  # threads take turns to run Python, so each one slows the others' calls


@dataclass
class _Abandoned:
    thread: threading.Thread
    refusal: tuple[str, str, str]
    began: float
    is_interrupted: bool = False


class HangGuard:
    """One for each watch. It outlasts the watch's threads, and only the heartbeat changes it."""

    def __init__(self) -> None:
        self._patience = _FIRST_PATIENCE
        self._call: Call | None = None
        self._seen_at, self._looks = 0.0, 0
        self._abandoned: list[_Abandoned] = []
        self.refused: dict[tuple[str, str, str], str] = {}
        """The cause, by the `version_in` of each call that has hung."""

    @property
    def stuck_threads(self) -> int:
        return len(self._abandoned)

    def gives_up_on(self, thread: threading.Thread, call: Call | None, busy_watches: int) -> bool:
        """True if the call that the thread is in has hung. Its object is refused from now on."""
        now = time.monotonic()
        if call is not self._call:
            self._call, self._seen_at, self._looks = call, now, 0
        self._looks += 1
        patience = self._patience + _PER_BUSY_WATCH * (busy_watches - 1)
        if call is None or self._looks < _FEWEST_LOOKS or now - self._seen_at < patience:
            return False
        self.refused[version_in(*call)] = (
            "its key function, `from_json` or `__post_init__` does not return. "
            "Correct the object, or that code."
        )
        self._abandoned.append(_Abandoned(thread, version_in(*call), self._seen_at))
        return True

    def takes_back_a_refusal(self) -> bool:
        """True if a call was only slow. Its object must be read again, with more patience."""
        was_slow = False
        for each in self._abandoned[:]:
            took = time.monotonic() - each.began
            if not each.thread.is_alive():
                self._abandoned.remove(each)
                if not each.is_interrupted:
                    self._patience = max(self._patience, min(2 * took, _MOST_PATIENCE))
                    self.refused.pop(each.refusal, None)
                    was_slow = True
            elif took > _MOST_PATIENCE:
                each.is_interrupted = True
                _interrupt(each.thread)
        return was_slow

    def close(self) -> None:
        for each in self._abandoned:
            _interrupt(each.thread)


def version_in(view: View, head: Head) -> tuple[str, str, str]:
    return view.name, head.metadata.full_name, head.metadata.resource_version


def _interrupt(thread: threading.Thread) -> None:
    """Ends an endless loop. A thread that waits notices it only when the wait is over."""
    if thread.is_alive() and thread.ident:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
        )
