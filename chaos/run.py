"""One seed: load, faults, calm, and the verdict."""

import fcntl
import json
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from chaos import checker, end_state, faults, load
from chaos.redis_pair import PASSWORD
from chaos.rig import CLUSTERS, PROCESSES, Rig
from chaos.truth import World
from kubeshard.errors import KubeshardError
from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.inspection.diagnosis import diagnose
from kubeshard.store.inspection.overview import overview
from kubeshard.store.workqueue.backlog import backlogs
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import http, logged
from tests.support.servers import Audit

_LATE = 3


class Verdict(NamedTuple):
    seed: int
    timeline: list
    violations: list
    passes: Counter

    def __str__(self):
        head = (
            f"seed {self.seed}: {len(self.timeline)} faults, {self.passes.total():,} passes, "
            f"{len(self.violations)} violations"
        )
        if not self.violations:
            return head
        events = [
            (f.began, f"{f.fault} {f.target} for {f.ended - f.began:.1f} s") for f in self.timeline
        ]
        events += [(at, f"VIOLATION {text}") for at, text in self.violations[:20]]
        start = min(events)[0]
        return "\n".join([head, *(f"  {at - start:6.1f}  {text}" for at, text in sorted(events))])


def run(seed, plan, without="", keep_logs_in=None, *, on_cluster=False):
    """With a mechanism taken out, only the history is judged."""
    with Rig(without, on_cluster=on_cluster) as rig:
        rig.loads = loads = {
            name: load.ClusterLoad(server, rig.cloud, seed) for name, server in rig.servers.items()
        }
        audits = {name: Audit(server) for name, server in rig.servers.items()}
        _catch_up(rig)
        started_at, timeline = time.time(), []
        for name in PROCESSES:
            rig.launch(name)
        violations = _persisting(lambda: _differences(rig, loads), 60)
        watcher = _StatusWatcher(rig.redis.url)
        steps = [each.step for each in loads.values()]
        with load.running(steps, pause=0.08), load.running([watcher.look], pause=0.5):
            faults.inject(rig, plan, timeline)
            time.sleep(2)  # the load goes on while the last fault has its effects
        if not without:
            violations += _persisting(lambda: _differences(rig, loads), 150)
        _catch_up(rig)
        passes = [
            record | {"process": child.name}
            for child in rig.everyone()
            for record in logged(child, "^reconciled$")
        ]
        violations += _judge_history(rig, loads, audits, passes, timeline, started_at)
        violations += checker.false_reassurances(list(rig.history.changes), watcher.all_well_at)
        violations += rig.violations
        if not without:
            for each in loads.values():
                each.clear()
            violations += _persisting(lambda: _leftovers(rig) + _daemons_left(rig), 90)
            violations += [(time.time(), text) for text in _judge_processes(rig)]
        if violations and keep_logs_in:
            keep_logs_in.mkdir(parents=True, exist_ok=True)
            for index, child in enumerate(rig.everyone()):
                (keep_logs_in / f"{seed}-{child.name}-{index}.log").write_text(child.output())
        return Verdict(seed, timeline, violations, Counter(each["controller"] for each in passes))


class _StatusWatcher:
    """Notes when `kubeshard status` would say that all is well."""

    def __init__(self, url):
        self._store = Store(url, Settings.shard_count)
        self.all_well_at = []

    def look(self):
        self._store.topology.refresh()
        with suppress(KubeshardError):
            at = time.time()
            if not diagnose(overview(self._store), backlogs(self._store)):
                self.all_well_at.append(at)


def _catch_up(rig):
    revision = rig.history.revision()
    wait_for(lambda: rig.history.has_reached(revision), "the history")


def _persisting(problems, patience):
    deadline = time.time() + patience
    while (found := problems()) and time.time() < deadline:
        time.sleep(0.5)
    return [(time.time(), text) for text in found]


def _differences(rig, loads):
    def against(workloads):
        _catch_up(rig)
        world = World()
        for change in list(rig.history.changes):
            world.apply(change)
        zones = {name: each.ns.zone for name, each in loads.items()}
        return list(end_state.differences(world, CLUSTERS, rig.cloud, zones, workloads, rig.build))

    # The command is dear, so it waits until nothing else is wrong.
    if others := [text for text in against([]) if "in workloads" not in text]:
        return others
    command, variables = [*KUBESHARD, "workloads", "--json"], environment(redis_url=rig.redis.url)
    return against(
        json.loads(subprocess.run(command, env=variables, capture_output=True).stdout or "[]")
    )


def _leftovers(rig):
    return end_state.leftovers(key.decode() for key in rig.redis.key_names())


def _daemons_left(rig):
    left = []
    for path in rig.orders.glob("daemon-*"):
        with path.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                left.append(f"the {path.name} outlives its object")
    return left


def _judge_history(rig, loads, audits, passes, timeline, started_at):
    changes, cloud, pauses = list(rig.history.changes), rig.cloud, defaultdict(list)
    losses = []
    for each in timeline:
        if each.fault == "pause":
            pauses[each.target].append((each.began, each.ended))
        elif each.fault in [fault.__name__ for fault in faults.LOSE_DATA]:
            losses.append((each.began - 1, each.ended + 1))
    resumes = [
        (ended - 1, ended + _LATE)
        for name in pauses
        if "worker" in name
        for _, ended in pauses[name]
    ]
    sightings = [each for child in rig.everyone() for each in logged(child, "^second daemon$")]
    pauses_by_pid = {str(child.process.pid): pauses[child.name] for child in rig.everyone()}
    found = [
        *checker.second_daemons(sightings, pauses_by_pid),
        *checker.statuses(changes, started_at),
        *checker.pod_deletions(changes, set().union(*(each.deleted for each in loads.values()))),
        *checker.copy_deletions(changes),
        *checker.purchases(changes, cloud.bought),
        *checker.late_writes(changes),
        *checker.overlaps(passes, pauses),
        *checker.worker_deaths(rig.crashes, losses),
    ]
    for name, each in loads.items():
        written = defaultdict(list)
        for at, zone, record, addresses in cloud.history:
            written[zone, record].append((at, addresses))
        anchor = each.ns.get("floatingippools", "pool")["spec"]["ips"][0]
        moves = cloud.calls(f"^POST .*/{anchor}/")
        found += checker.record_removals(changes, name, written[each.ns.zone, "set"], resumes)
        found += checker.anchored_address(anchor, written[each.ns.zone, "pool"], moves, resumes)
        creates = audits[name].requests("create", resource="pods")
        found += checker.pod_creations(name, creates, losses + resumes)
    return found


def _judge_processes(rig):
    for child in rig.ended:
        # SIGTERM before Python has installed its handler ends it by the signal.
        if child.ended_by is None or child.process.returncode not in (0, -child.ended_by):
            yield f"{child.name} ended by itself, with {child.process.returncode}"
    for child in rig.processes.values():
        if (answer := http(child.port, "/healthz"))[0] != 200:
            yield f"{child.name} needs a restart: {answer}"
    for child in rig.everyone():
        if PASSWORD in child.output():
            yield f"{child.name} has logged the Redis password"
        for record in logged(child, ""):
            if "exception" in record and "told to fail" not in record["event"]:
                yield f"{child.name} has logged a traceback: {record['event']}"
