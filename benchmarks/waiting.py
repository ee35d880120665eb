"""What one worker's adaptive concurrency does with reconciles that wait, compute or write afar."""

import json
import os
import re
import statistics
import sys
from pathlib import Path

from benchmarks import contenders
from benchmarks.stopwatch import COUNT_VARIABLE, RESULT, ROUNDS_VARIABLE, WAIT
from benchmarks.throughput import ROUNDS, status_write_rates
from benchmarks.world import in_parallel
from kubeshard.settings import INITIAL_CONCURRENCY
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for

HERE = Path(__file__).parent
TIMED = str(HERE / "timed_controller.py")
ENOUGH_CONNECTIONS = 256  # for 5,000 writes a second at this distance
COMPUTATION = 10_000  # about half a millisecond


def reconciles(world, report, count):
    world.add_namespace("timed")
    in_parallel(lambda n: world.add("PodGroup", "timed", f"g{n}", {"minMember": 1}), range(count))
    search_path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    world.sandbox.variables |= {COUNT_VARIABLE: str(count), "PYTHONPATH": search_path}

    def rate(contender):
        def result():
            return re.search(rf"{RESULT} (\S+)\n", "".join(c.output() for c in running.children))

        with contender as running:
            return count / float(wait_for(result, "the last handler", 120)[1])

    def beside(peer):
        rounds = [(rate(contenders.kubeshard(world, TIMED)), rate(peer())) for _ in range(ROUNDS)]
        return map(statistics.median, zip(*rounds, strict=True))

    ours, kopf = beside(lambda: contenders.kopf(world, "kopf_waiting.py"))
    work = f"{count:,} reconciles that wait {1000 * WAIT:g} ms, one worker"
    report.add(work, ours, "/s", "kopf with `async` handlers", kopf, at_least=3)
    world.sandbox.variables[ROUNDS_VARIABLE] = str(COMPUTATION)
    ours, fixed = beside(
        lambda: contenders.kubeshard(world, TIMED, concurrency=INITIAL_CONCURRENCY)
    )
    work, peer = f"{count:,} reconciles that only compute", f"`--concurrency {INITIAL_CONCURRENCY}`"
    # The two should be equal, and runs of either differ by a few percent.
    report.add(work, ours, "/s", peer, fixed, at_least=0.95)


def distant_writes(world, report, count):
    port, kubeconfig = reserved_port(), world.sandbox.folder / "distant"
    arguments = map(str, (port, world.server.port, WAIT))
    proxy = world.sandbox.start("distance", sys.executable, HERE / "distance.py", *arguments)
    wait_for(lambda: "listening" in proxy.output(), "the proxy")
    kubeconfig.write_text(json.dumps(world.server.config(port=port)))
    ours, pool, raw = status_write_rates(world, count, kubeconfig, ENOUGH_CONNECTIONS)
    work = f"Status writes to an API server {1000 * WAIT:g} ms away, {count:,} groups, one worker"
    peer = f"the faster bare client on {ENOUGH_CONNECTIONS} connections"
    report.add(work, ours, "/s", peer, max(pool, raw), at_least=0.7)
