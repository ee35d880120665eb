"""How quickly a producer and a worker start, and how small they are, beside the released commit."""

import statistics
import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks import contenders, released
from kubeshard_cli.children import stop_all
from tests.support.installation import http

_NOOP = str(Path(__file__).with_name("noop_controller.py"))
_NOISE = 1.05


def beside_released(world, report, turns):
    with (
        contenders.kubeshard(world, _NOOP, roles=()) as ours,
        contenders.kubeshard(world, _NOOP, roles=()) as theirs,
    ):
        for role in ("producer", "worker"):
            runs = [
                (
                    *_start(ours, role, nullcontext()),
                    *_start(theirs, role, released.code(world.sandbox)),
                )
                for _ in range(turns)
            ]
            medians = map(statistics.median, zip(*runs, strict=True))
            seconds, cpu, size, old_seconds, old_cpu, old_size = medians
            peer = "the released commit"
            report.add(f"Start of a {role}", seconds, "s", peer, old_seconds, at_most=_NOISE)
            report.add("CPU for that", cpu, "s", peer, old_cpu)
            report.add("Its memory then", size, "MB", peer, old_size, at_most=_NOISE)


def _start(installation, role, code):
    """The time and the CPU time until the process is ready, and its megabytes once it is idle."""
    with code:
        started_at = time.perf_counter()
        child = installation.launch(role)
    while http(child.port, "/readyz")[0] != 200:
        assert child.running, child.output()
        time.sleep(0.005)
    seconds = time.perf_counter() - started_at
    running = contenders.Running([child], started_at)
    cpu = running.cpu_seconds()
    running.wait_until_idle()
    megabytes = running.megabytes()
    stop_all([child])
    return seconds, cpu, megabytes
