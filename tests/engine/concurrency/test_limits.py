"""How many passes real workers run at once, and for how long each may run."""

import itertools
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil

from kubeshard import Key
from kubeshard.store.inspection.overview import overview
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.concurrency.service import Service
from tests.support.commands import say
from tests.support.installation import WIDGETS, http, logged, metric, wait_for_log
from tests.support.objects import becomes

CALLING = str(Path(__file__).with_name("calling_controllers.py"))
LIMIT = "kubeshard_concurrency_limit"


def add_keys(site, controller, service, count):
    keys = [Key("main", controller, f"{service.port}/{n}") for n in range(count)]
    enqueue(site.store, keys)


def test_the_limit_settles_near_what_a_service_handles_whether_it_queues_or_refuses(site):
    _, worker = site.start_all(CALLING)
    with Service(20) as queuing, Service(20, refuses=True) as refusing:
        add_keys(site, "first", queuing, 2500)
        add_keys(site, "second", refusing, 2500)
        wait_for(lambda: min(queuing.served, refusing.served) >= 1200, "the first calls", 60)
        limits = defaultdict(list)

        def note_limits():
            for each in overview(site.store).workers[0].limits:
                limits[each.controller].append(each.limit)
            return min(queuing.served, refusing.served) >= 2000

        wait_for(note_limits, "more calls", 60)
        # On a busy machine, passes spend much of their time outside the service, and a higher limit
        # is right. So the upper bound is on the calls that the service sees.
        assert min(median(limits["first"]), median(limits["second"])) >= 16
        assert median(queuing.seen[1200:2000]) <= 32
        assert metric(worker, LIMIT, cluster="main", controller="second") >= 10
        assert "CLUSTER CONTROLLER WORKER RUNNING LIMIT" in " ".join(say(site, "status").split())
        assert max(queuing.seen) > 20  # it has tried more
        assert 0 < refusing.refused < 0.02 * len(refusing.seen)


def test_500_passes_at_once_share_few_connections_to_redis(site):
    _, worker = site.start_all(CALLING, concurrency=512)
    redis_port = int(site.client.config_get("port")["port"])
    with Service() as service:
        service.open.clear()
        add_keys(site, "first", service, 250)
        add_keys(site, "second", service, 250)
        becomes(service.calling.total, 500)  # each has checked its lease in Redis
        sockets = psutil.Process(worker.process.pid).net_connections("tcp")
        assert 0 < sum(each.raddr[1:] == (redis_port,) for each in sockets) <= 32


def test_an_api_server_that_answers_429_gets_fewer_requests(site, ns, proxy):
    for index in range(40):
        ns.widget(f"w{index}", value=1)
    producer = site.launch("producer", WIDGETS)
    becomes(lambda: metric(producer, "workqueue_depth"), 40)
    proxy.fail("^PATCH", 429, retry_after=1)
    proxy.latency = 0.1  # or the first 429 would hold back the requests that are about to be sent
    worker = site.launch("worker", WIDGETS, kubeconfig=site.through(proxy))

    def bursts():
        """How many requests came after each Retry-After. The last count may still grow."""
        gaps = (later - earlier > 0.7 for earlier, later in itertools.pairwise(proxy.failed_at))
        return [len(list(burst)) for _, burst in itertools.groupby(itertools.accumulate(gaps))]

    wait_for(lambda: len(bursts()) >= 5, "four pauses")
    assert bursts()[3] <= 8
    assert 1 <= metric(worker, LIMIT, controller="widget") <= 8
    proxy.fail(None)
    becomes(lambda: sum("status" in each for each in ns.items("widgets")), 40)


def test_workers_share_a_controllers_limit_and_take_over_a_dead_ones_part(site):
    _, doomed, heir = site.start_all(CALLING, workers=2)
    pids = doomed.process.pid, heir.process.pid
    with Service() as service:
        add_keys(site, "limited", service, 5000)
        wait_for(lambda: service.served > 30, "some calls")
        becomes(lambda: [service.calling[pid] for pid in pids], [3, 3])
        doomed.kill()
        becomes(lambda: service.calling[heir.process.pid], 6)
        assert max(service.seen) == 6


def test_a_controllers_timeout_replaces_the_workers(site, proxy):
    _, worker = site.start_all(CALLING, pass_timeout=1, kubeconfig=site.through(proxy))
    proxy.hold("/namespaces/fetch/")
    enqueue(site.store, [Key("main", name, "fetch/w") for name in ("hasty", "patient")])
    with Service() as service:
        service.open.clear()
        for name in ("hasty", "patient"):
            add_keys(site, name, service, 1)
        wait_for(lambda: "has hung for over 2.5 s" in http(worker.port, "/healthz")[1], "liveness")
        hung = logged(worker, "has run for over")
        assert {(each["controller"], each["event"].split()[6]) for each in hung} == {
            ("hasty", "0.5")
        }
        assert wait_for_log(worker, "timed out")["controller"] == "hasty"
        assert metric(worker, "controller_runtime_reconcile_total", controller="patient") == 0
        service.open.set()
        proxy.release()
        assert wait_for_log(worker, "has outlasted")["controller"] == "hasty"
        becomes(
            lambda: sorted(r["time_limit"] for r in logged(worker, "^finished$")),
            [0.5, 0.5, 40, 40],
        )
    assert metric(worker, "controller_runtime_reconcile_errors_total", controller="patient") == 0
