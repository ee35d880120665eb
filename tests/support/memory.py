"""How much memory a process has needed."""

import re
from pathlib import Path

CAP_MB = 512
"""What a producer or a worker may take, whatever one namespace's user does."""


def peak_mb(child):
    """The most that it has had resident since it started."""
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / 1e6


def assert_within(children, megabytes=CAP_MB):
    peaks = [round(peak_mb(child)) for child in children]
    assert max(peaks) < megabytes, f"the peaks were {peaks} MB"
