"""What each key's history and tracing cost a no-op reconcile, beside the same code without them.

The installations take turns, so that whatever else the machine does affects all alike.
"""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks import contenders
from benchmarks.podgroup import GROUP_SIZE
from kubeshard.key import scoped
from kubeshard.settings import Settings
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.requeue import requeue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import http
from tests.support.otlp import Receiver

_ROUNDS, _TRACED_ROUNDS = 15, 3
_PASSES = "controller_runtime_reconcile_total"


def history_and_tracing(world, report, groups):
    count = groups * GROUP_SIZE
    with ExitStack() as stack:
        ours, _, no_tracing = all_three = [
            _started(stack, world, controller, count)
            for controller in ("noop_controller", "noop_without_history", "noop_without_tracing")
        ]
        rounds = [[_rate(world, each, count) for each in all_three] for _ in range(_ROUNDS)]
        rate = statistics.median(each[0] for each in rounds)
        # The machine's speed drifts, so each rate is compared with ours of the same round.
        without_history, without_tracing = (
            rate * statistics.median(each[peer] / each[0] for each in rounds) for peer in (1, 2)
        )
        memory = [sum(each.megabytes_each()[:2]) for each in (ours, no_tracing)]
        receiver = stack.enter_context(Receiver())
        with patch.dict("os.environ", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url):
            traced = _started(stack, world, "noop_controller", count)
        traced_rate = statistics.median(_rate(world, traced, count) for _ in range(_TRACED_ROUNDS))
        assert receiver.bodies
    work, peer = "No-op reconciles with", "the same code without it"
    report.add(f"{work} each key's history", rate, "/s", peer, without_history, at_least=0.95)
    report.add(f"{work} tracing off", rate, "/s", peer, without_tracing, at_least=0.95)
    report.add("Their memory, with tracing off", memory[0], "MB", peer, memory[1], at_most=1.05)
    report.add(f"{work} every pass traced", traced_rate, "/s", "tracing off", rate)


def _started(stack, world, controller, count):
    path = str(Path(__file__).with_name(f"{controller}.py"))
    running = stack.enter_context(contenders.kubeshard(world, path))
    running.store = Store(running.redis.url, Settings.shard_count)
    for child in running.children[:2]:
        wait_for(lambda port=child.port: http(port, "/readyz")[0] == 200, "readiness")
    wait_for(lambda: running.metric(_PASSES) >= count, "the first passes", 120)
    running.wait_until_idle()
    return running


def _rate(world, running, count):
    """The worker's own scripts do the enqueuing of a requeue, so that is timed too."""
    store, passes = running.store, running.metric(_PASSES)
    busy = keys.REQUEUES.name(), keys.LEASES.name()
    requeue(store, [scoped(world.server.name, "noop")])
    # The worker notices the request at its next tick, which is no part of the work.
    while not store.client.exists(keys.LEASES.name()):
        time.sleep(0.001)
    started = time.perf_counter()
    while store.client.exists(*busy) or backlog(store).total():
        time.sleep(0.005)
    seconds = time.perf_counter() - started
    assert running.metric(_PASSES) - passes >= count
    return count / seconds
