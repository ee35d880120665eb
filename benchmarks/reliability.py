"""What more workers add, and how soon work resumes beside leader election."""

import itertools
import signal
import statistics
import time
from pathlib import Path

from benchmarks import contenders
from benchmarks.world import SCHEDULING, in_parallel, pod
from kubeshard import Key
from kubeshard.settings import INITIAL_CONCURRENCY, Settings
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import http, logged, metric
from tests.support.redis_keys import PREFIX

NAMESPACE = "scale"
WAITING = str(Path(__file__).with_name("waiting_controller.py"))
ENDINGS = {"kill -9": (signal.SIGKILL, 7), "SIGTERM": (signal.SIGTERM, 1)}
TRIES = 5


def _ready(child):
    wait_for(lambda: http(child.port, "/readyz")[0] == 200, "readiness")
    return child


def scaling(world, report, count, changes_per_second=250):
    world.add_namespace(NAMESPACE)
    in_parallel(lambda n: world.add("PodGroup", NAMESPACE, f"g{n}", {"minMember": 1}), range(count))
    keys = [Key(world.server.name, "waiting", f"{NAMESPACE}/g{n}") for n in range(count)]
    # Left to adapt, one worker would use up a core, and five would measure this machine's cores.
    # A fixed limit stands in for a worker that is full, so the row shows how well the work spreads.
    settings = {"log_level": "debug", "concurrency": INITIAL_CONCURRENCY}
    with contenders.kubeshard(world, WAITING, roles=["producer"], **settings) as running:
        store, workers = Store(running.redis.url, Settings.shard_count), []

        def finished():
            return not (store.client.exists(f"{PREFIX}leases") or backlog(store).total())

        def rate(size, chosen):
            workers.extend([running.launch("worker") for _ in range(size - len(workers))])
            running.children += workers
            list(map(_ready, workers))
            wait_for(finished, "an empty queue", 120)
            started = time.perf_counter()
            for start in range(0, len(chosen), 500):
                enqueue(store, chosen[start : start + 500])
            while not finished():
                time.sleep(0.02)
            return len(chosen) / (time.perf_counter() - started)

        wait_for(lambda: backlog(store).total() == count, "the listing")
        one, five = rate(1, keys), rate(5, keys)
        workers_of = f"Five workers of {INITIAL_CONCURRENCY} threads"
        work = f"{workers_of}, {count:,} keys of one cluster that each wait 50 ms"
        report.add(work, five, "/s", "one worker", one, at_least=4.5)

        def change(index):
            time.sleep(max(0, started + index / changes_per_second - time.time()))
            path = f"{SCHEDULING}/namespaces/{NAMESPACE}/podgroups/g{index * 7 % count}"
            world.call("PATCH", path, {"spec": {"minMember": 2 + index}})

        started = time.time()
        in_parallel(change, range(20 * changes_per_second))
        reached = 20 * changes_per_second / (time.time() - started)
        wait_for(finished, "an empty queue")
        passes = [each for child in workers for each in logged(child, "^reconciled$")]
        waits = [1000 * each["waited"] for each in passes if each["began"] > started]
        work = f"Queue wait at {reached:.0f} changes a second, p99"
        report.add(work, statistics.quantiles(waits, n=100)[-1], "ms", at_most=1000)


def recovery(world, report):
    world.add_namespace(NAMESPACE)
    go = {name: _go_takeover(world, ending) for name, (ending, _) in ENDINGS.items()}
    for role, takeover in (("worker", _worker_takeover), ("producer", _producer_takeover)):
        for name, (ending, limit) in ENDINGS.items():
            worst = max(takeover(world, ending))
            work = f"{name} of a {role} until its work resumes, worst of {TRIES}"
            report.add(work, worst, "s", at_most=limit)
            report.add("The same", worst, "s", "Go's leader election", go[name])


def _worker_takeover(world, ending):
    """Only the worker that is ended holds the key."""
    world.add("PodGroup", NAMESPACE, "busy", {"minMember": 1})
    with contenders.kubeshard(world, WAITING, roles=["producer"]) as running:
        doomed = running.launch("worker")
        for _ in range(TRIES):
            wait_for(lambda doomed=doomed: logged(doomed, "^busy$"), "a pass")
            heir = _ready(running.launch("worker"))
            # The key may have moved to the newcomer by itself.
            time.sleep(1)
            doomed, heir = sorted((doomed, heir), key=_last_pass, reverse=True)
            ended_at = time.time()
            doomed.process.send_signal(ending)
            wait_for(lambda: _last_pass(heir) > ended_at, "the takeover")  # noqa: B023
            yield min(r["at"] for r in logged(heir, "^busy$") if r["at"] > ended_at) - ended_at
            doomed.process.wait()
            doomed = heir
        doomed.kill()
    world.call("DELETE", f"{SCHEDULING}/namespaces/{NAMESPACE}/podgroups/busy")


def _last_pass(worker):
    return max((record["at"] for record in logged(worker, "^busy$")), default=0)


_names = (f"r{number}" for number in itertools.count())


def _producer_takeover(world, ending):
    """A new group with a pod needs both watches, one of which the ended producer held."""
    with contenders.kubeshard(world, roles=["worker"]) as running:
        doomed = _ready(running.launch("producer"))
        for _ in range(TRIES):
            heir = running.launch("producer")
            wait_for(lambda heir=heir: metric(heir, "kubeshard_watch_up") == 1, "its share")
            with world.watching(f"{SCHEDULING}/podgroups") as observer:
                ended_at = time.perf_counter()
                doomed.process.send_signal(ending)
                doomed.process.wait()
                world.add("PodGroup", NAMESPACE, name := next(_names), {"minMember": 1})
                world.add_pod(NAMESPACE, pod(name, name))
                yield observer.until(1, lambda s: s.get("phase") == "Scheduling") - ended_at
            assert metric(heir, "kubeshard_watch_lists_total") == 0
            doomed = heir
        doomed.kill()


def _go_takeover(world, ending):
    """Two kube-controller-managers with the default lease timings."""
    quotas = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"

    def until_counted():
        with world.watching(quotas) as observer:
            world.call(
                "POST",
                quotas,
                {"metadata": {"name": next(_names)}, "spec": {"hard": {"secrets": 9}}},
            )
            return observer.until(1, lambda status: "used" in status)

    leader = world.sandbox.controller_manager(world.server, "resourcequota", elected=True)
    until_counted()
    standby = world.sandbox.controller_manager(world.server, "resourcequota", elected=True)
    wait_for(lambda: "acquire leader lease" in standby.output(), "the standby")
    ended_at = time.perf_counter()
    leader.process.send_signal(ending)
    leader.process.wait()
    took = until_counted() - ended_at
    standby.kill()
    world.call(
        "DELETE",
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager",
    )
    return took
