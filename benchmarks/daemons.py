"""What idle daemons cost beside kopf's, and how soon they run again when a worker dies."""

import os
import time
from collections import Counter
from pathlib import Path

from benchmarks import contenders
from benchmarks.idle_daemon import JOURNAL_VARIABLE, read_journal
from benchmarks.world import in_parallel
from kubeshard_cli.sandbox.waiting import wait_for

HERE = Path(__file__).parent
CONTROLLER = str(HERE / "daemon_controller.py")
IDLE_FOR = 20


class Journal:
    """Which process runs each daemon, by what the daemons themselves have written."""

    def __init__(self, world):
        self.path = world.sandbox.folder / "journal"
        self.path.write_text("")
        self.killed = None
        search_path = os.pathsep.join(
            filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])
        )
        world.sandbox.variables |= {JOURNAL_VARIABLE: str(self.path), "PYTHONPATH": search_path}

    def shares(self):
        """Fails if an object has ever had two daemons. `killed` is a process and a time."""
        running, (dead, died_at) = {}, self.killed or (None, 0)
        for entry in read_journal(self.path):
            if entry.is_start:
                earlier = running.get(entry.name)
                assert earlier is None or (earlier == dead and entry.at > died_at), entry
                running[entry.name] = entry.pid
            else:
                del running[entry.name]
        return Counter(pid for pid in running.values() if pid != dead)

    def wait_until(self, is_reached, what):
        def look():
            time.sleep(0.5)  # reading it all takes CPU from the contenders
            return is_reached(self.shares())

        wait_for(look, what, 600)


def _add_groups(world, count):
    world.add_namespace("idle")
    in_parallel(lambda n: world.add("PodGroup", "idle", f"g{n}", {"minMember": 1}), range(count))


def idle(world, report, count):
    _add_groups(world, count)

    def measure(start):
        journal = Journal(world)
        with start() as running:
            journal.wait_until(lambda shares: shares.total() == count, "all daemons")
            running.wait_until_idle()
            started = running.cpu_seconds()
            time.sleep(IDLE_FOR)
            spent = running.cpu_seconds()
            return running.megabytes(), spent, 1000 * (spent - started) / IDLE_FOR

    ours = measure(lambda: contenders.kubeshard(world, CONTROLLER))
    kopf = measure(lambda: contenders.kopf(world, "kopf_daemons.py"))
    work = f"{count:,} idle daemons"
    report.add(f"Memory for {work}", ours[0], "MB", "kopf", kopf[0], at_most=0.5)
    whole = f"CPU to start {work} and keep them for {IDLE_FOR} s"
    report.add(whole, ours[1], "s", "kopf", kopf[1], at_most=0.5)
    report.add(f"CPU for {work} that have started", ours[2], "ms/s", "kopf", kopf[2], at_most=0.5)


def dead_worker(world, report, count):
    _add_groups(world, count)
    journal = Journal(world)

    def is_even(shares):
        return shares.total() == count and max(shares.values()) <= -(-count // 3)

    with contenders.kubeshard(world, CONTROLLER, ("producer", "worker", "worker")) as running:
        doomed = running.launch("worker")
        journal.wait_until(is_even, "an even spread")
        journal.killed = doomed.process.pid, (killed_at := time.time())
        doomed.kill()
        journal.wait_until(lambda shares: shares.total() == count, "all daemons")
        seconds = read_journal(journal.path)[-1].at - killed_at
    work = f"From `kill -9` of one of three workers until all {count:,} daemons run again"
    report.add(work, seconds, "s", at_most=7)
