"""Whether this process has the CPU and the memory to run more passes at once."""

import contextlib
import os
import resource
import time
from enum import Enum
from pathlib import Path

_MOST_THREADS = 1024
_BUSY_CORES = 0.9  # Python code runs on one core at a time
_BUSY_GIL_WAIT, _LONGEST_GIL_WAIT = 0.01, 0.025
_SCARCE_MEMORY, _CRITICAL_MEMORY = 0.4, 0.7  # of the limit. Below the first, it may safely double.
_PAGE = os.sysconf("SC_PAGE_SIZE")
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Headroom(Enum):
    AMPLE = 1
    NONE = 2
    """More passes would not get more done."""
    OVERDRAWN = 3
    """The worker is in danger of losing its leases, or of being killed for its memory."""


def most_threads() -> int:
    """Each pass may hold a connection, and some file descriptors have to be left for the rest."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(_MOST_THREADS, descriptors // 2) if descriptors > 0 else _MOST_THREADS


class HeadroomMeter:
    def __init__(self) -> None:
        self._memory_limit = _memory_limit()
        self.restart()

    def restart(self) -> None:
        self._read_at, self._cpu = time.monotonic(), time.process_time()

    def read(self) -> Headroom:
        """The CPU's use is that since the last `read` or `restart`."""
        # A sleep gives up the GIL, so it lasts for as long as threads queue for that. This also
        # shows an overload under a container's CPU limit, where the process never uses a core.
        before = time.monotonic()
        time.sleep(0)
        now, cpu = time.monotonic(), time.process_time()
        cores = (cpu - self._cpu) / (now - self._read_at)
        self._read_at, self._cpu = now, cpu
        memory = _resident_bytes() / self._memory_limit
        if now - before > _LONGEST_GIL_WAIT or memory > _CRITICAL_MEMORY:
            return Headroom.OVERDRAWN
        is_busy = cores > _BUSY_CORES or now - before > _BUSY_GIL_WAIT
        return Headroom.NONE if is_busy or memory > _SCARCE_MEMORY else Headroom.AMPLE


def _memory_limit() -> int:
    """The container's, or else the machine's."""
    limits = [_PAGE * os.sysconf("SC_PHYS_PAGES")]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # cgroup v2 writes `max` for no limit
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _resident_bytes() -> int:
    try:
        with Path("/proc/self/statm").open("rb", buffering=0) as numbers:
            return _PAGE * int(numbers.read(100).split()[1])
    except OSError:
        return 0
