"""Redis's CPU for reconciles that come one at a time, beside the released commit's.

Each version has an API server and a Redis of its own. They get their events in turn, so that
whatever else the machine does affects both alike.
"""

import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import contenders, released
from benchmarks.world import World
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import http

NAMESPACE = "single"
_GROUPS = 50
_PAUSE = 0.015  # after each event; so each version gets one in over 30 ms, and batches none
_IDLE_FOR = 5
_NOOP = str(Path(__file__).with_name("noop_controller.py"))


def unbatched(world, report, events):
    worlds = world, World(world.sandbox, "released")
    for each in worlds:
        each.add_namespace(NAMESPACE)
        each.add_groups(NAMESPACE, range(_GROUPS), 1)
    for controller, work, limit in (
        (_NOOP, "Redis CPU for a reconcile that is not batched", 0.5),
        ("podgroup", "The same, for an event that leads to a status write and its echo", None),
    ):
        with ExitStack() as stack:
            ours = stack.enter_context(contenders.kubeshard(worlds[0], controller))
            with released.code(world.sandbox):
                theirs = stack.enter_context(contenders.kubeshard(worlds[1], controller))
            mine, peer = _microseconds_per_event(worlds, (ours, theirs), events)
        report.add(work, mine, "µs", "the released commit", peer, at_most=limit)


def _microseconds_per_event(worlds, installations, events):
    def redis_seconds():
        return [contenders.Running([each.redis.child], 0).cpu_seconds() for each in installations]

    def passes(running):
        return running.metric("controller_runtime_reconcile_total")

    def cpu_during(action):
        before, began = redis_seconds(), time.perf_counter()
        action()
        used = [now - earlier for now, earlier in zip(redis_seconds(), before, strict=True)]
        return used, time.perf_counter() - began

    def send(count):
        for number in range(count):
            phase = "Running" if number // _GROUPS % 2 else "Pending"
            for world in worlds:
                world.server.set_pod_phase(NAMESPACE, f"g{number % _GROUPS}-0", phase)
                time.sleep(_PAUSE)

    for running in installations:
        for child in running.children[:2]:
            wait_for(lambda port=child.port: http(port, "/readyz")[0] == 200, "readiness")
        wait_for(lambda each=running: passes(each) >= _GROUPS, "the first passes")
    send(2 * _GROUPS)  # loads the scripts, and leaves every pod Running
    before = [passes(each) for each in installations]
    busy, busy_for = cpu_during(lambda: send(events))
    idle, idle_for = cpu_during(lambda: time.sleep(_IDLE_FOR))
    for running, earlier in zip(installations, before, strict=True):
        assert passes(running) - earlier >= events, "events have shared a pass"
    return [
        1e6 * (used - at_rest * busy_for / idle_for) / events
        for used, at_rest in zip(busy, idle, strict=True)
    ]
