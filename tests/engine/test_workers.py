"""Workers: leases, failures, fairness, and their life as RQ workers."""

import itertools
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rq import Queue, Worker
from rq.job import Callback

from kubeshard.runtime.loading import crds_of
from kubeshard.store.connection import Store
from kubeshard.store.rq_adapter.jobs import Serializer
from kubeshard.store.workqueue.backlog import backlog
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.jobs import drain
from tests.support.commands import say
from tests.support.installation import WIDGETS, http, logged, metric, wait_for_log
from tests.support.objects import Namespace, becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import Audit, audited_server


@pytest.fixture
def gate(tmp_path):
    (path := tmp_path / "gate").touch()
    return path


def passes(*workers):
    return [record for worker in workers for record in logged(worker, "^pass$")]


def failed_jobs(site):
    queues = Queue.all(site.client, serializer=Serializer)
    return [q.fetch_job(job) for q in queues for job in q.failed_job_registry.get_job_ids()]


def test_a_slow_pass_keeps_its_lease_and_enqueues_meanwhile_cause_one_more(site, ns, gate):
    _, *workers = site.start_all(WIDGETS, workers=2)
    ns.widget("w", blockedBy=str(gate))
    wait_for(lambda: passes(*workers), "the first pass")
    [(key, first_deadline)] = site.client.zrange(f"{PREFIX}leases", 0, -1, withscores=True)
    for value in range(1, 6):
        ns.patch("widgets", "w", spec={"value": value})
    wait_for(lambda: site.client.time()[0] > first_deadline / 1000 + 2, "a lease period")
    assert site.client.zscore(f"{PREFIX}leases", key) > first_deadline
    assert len(passes(*workers)) == 1
    gate.unlink()
    ns.expect_widget("w", value=5)
    assert {record["value"] for record in passes(*workers)} == {0, 5}


def test_a_killed_workers_key_goes_to_another(site, ns, gate):
    _, doomed = site.start_all(WIDGETS)
    ns.widget("w", value=1, blockedBy=str(gate))
    wait_for(lambda: passes(doomed), "the pass")
    site.launch("worker", WIDGETS)
    doomed.kill()
    gate.unlink()
    ns.expect_widget("w", value=1)


def test_on_sigterm_a_worker_finishes_what_it_runs_and_leaves_the_rest(site, ns, gate):
    _, worker = site.start_all(WIDGETS, concurrency=1)
    ns.widget("running", value=1, blockedBy=str(gate))
    wait_for(lambda: f"{ns.name}/running" in [each["key"] for each in passes(worker)], "the pass")
    ns.widget("waiting", value=2)
    wait_for(lambda: backlog(site.store).total(), "the second key")
    worker.process.terminate()
    becomes(lambda: http(worker.port, "/readyz"), (503, "stopping\n"))
    gate.unlink()
    assert worker.process.wait(10) == 0
    assert (ns.status("widgets", "running"), ns.status("widgets", "waiting")) == ({"value": 1}, {})
    assert not site.client.exists(f"{PREFIX}lease_holders")
    assert Worker.all(site.client) == []


def test_a_failing_key_backs_off_is_listed_once_and_clears_on_success(site, ns, gate):
    _, worker = site.start_all(WIDGETS)
    ns.widget("bad", value=1, failsWhile=str(gate))
    wait_for(lambda: len(passes(worker)) >= 9, "nine tries")
    times = [record["at"] for record in passes(worker)][:9]
    for failures, (earlier, later) in enumerate(itertools.pairwise(times)):
        assert later - earlier >= 0.005 * 2**failures - 0.002
    ns.widget("good", value=2)
    ns.expect_widget("good", value=2)
    [job] = failed_jobs(site)
    assert job.description == f"reconcile widget {ns.name}/bad in main"
    assert 'raise RuntimeError("<b>told</b> to fail")' in job.latest_result().exc_string
    report = wait_for_log(worker, "reconcile failed")
    assert (report["cluster"], report["key"]) == ("main", f"{ns.name}/bad")
    assert "Traceback" in report["exception"]
    gate.unlink()
    ns.patch("widgets", "bad", spec={"value": 3})
    ns.expect_widget("bad", value=3)
    becomes(lambda: site.client.keys("rq:*key-*") + site.client.keys("rq:failed:*"), [])


def test_hung_passes_hold_only_their_own_keys_and_may_not_write(site, ns, gate):
    _, worker = site.start_all(WIDGETS, concurrency=2, pass_timeout=0.5)
    for name in ("a", "b", "c"):
        ns.widget(name, value=1, blockedBy=str(gate))
    wait_for(lambda: len(passes(worker)) == 3, "more hung passes than there are threads")
    ns.widget("free", value=2)
    ns.expect_widget("free", value=2)
    becomes(lambda: metric(worker, "kubeshard_hung_passes"), 3)
    wait_for(
        lambda: f"The reconcile of widget {ns.name}/a in main hangs." in say(site, "status"), "it"
    )
    wait_for(lambda: "has hung" in http(worker.port, "/healthz")[1], "liveness to fail")
    gate.unlink()
    for name in ("a", "b", "c"):
        ns.expect_widget(name, value=1)
    assert len(logged(worker, "outlasted KUBESHARD_PASS_TIMEOUT")) == 3
    assert http(worker.port, "/healthz")[0] == 200


def test_one_controller_cannot_take_every_thread(site, ns, gate):
    for index in range(12):
        ns.widget(f"w{index}", blockedBy=str(gate))
    _, worker = site.start_all(f"{WIDGETS},podgroup", concurrency=4)
    becomes(lambda: len(passes(worker)), 3)
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    assert len(passes(worker)) == 3
    gate.unlink()
    for index in range(12):
        ns.expect_widget(f"w{index}", value=0)


@pytest.mark.parametrize(("fixed", "hanging"), [(16, 9), (None, 16)])
def test_a_hanging_cluster_leaves_threads_for_the_same_controller_elsewhere(
    site, ns, proxy, fixed, hanging
):
    other = audited_server(site, "other")
    other.install_crds(crds_of(None))
    for index in range(40):
        ns.group(f"g{index}", 1)
    proxy.hold("^PATCH")
    audit = Audit(site.server)
    kubeconfig = site.write_kubeconfig(
        site.server.config(LIMITED, proxy.port), other.config(LIMITED)
    )
    site.start_all("podgroup,elasticquota", kubeconfig=kubeconfig, contexts="*", concurrency=fixed)
    becomes(lambda: len(audit.requests("patch")), hanging)
    elsewhere = Namespace(other)
    elsewhere.group("g", 1)
    elsewhere.expect_group("g", "Pending")
    assert len(audit.requests("patch")) == hanging


def test_a_backlog_on_one_shard_draws_every_worker(site, ns, gate):
    site.client.flushall()
    Store(site.redis_server.url, 1).check(unused=True)
    _, *workers = site.start_all(WIDGETS, workers=3, concurrency=2, shard_count=1)
    for index in range(8):
        ns.widget(f"w{index}", blockedBy=str(gate))
    becomes(lambda: [len(passes(worker)) for worker in workers], [2, 2, 2])


def test_workers_take_only_their_own_shards_and_controllers(site, ns):
    producer = site.launch("producer", f"{WIDGETS},podgroup")
    low = site.launch("worker", WIDGETS, shards="0-6,8")
    ns.group("g", 1)
    for index in range(30):
        ns.widget(f"w{index}")
    high = site.launch("worker", WIDGETS, shards="7,9-15")
    for index in range(30):
        ns.expect_widget(f"w{index}", value=0)
    by_low, by_high = ({record["key"] for record in passes(each)} for each in (low, high))
    assert by_low and by_high and not by_low & by_high
    assert metric(producer, "workqueue_depth", controller="podgroup") == 1
    site.launch("worker", "podgroup")
    ns.expect_group("g", "Pending")


def test_a_cold_shard_is_woken_by_an_rq_job_and_stock_rq_sees_the_worker(site, ns):
    site.start_all(WIDGETS)
    [worker] = wait_for(lambda: Worker.all(site.client), "the worker to register")
    assert worker.queue_names() == [f"shard-{shard}" for shard in range(16)]
    ns.widget("w")
    ns.expect_widget("w", value=0)
    wait_for(lambda: Worker.all(site.client)[0].successful_job_count, "the job")
    becomes(lambda: site.client.keys("rq:job:*"), [])
    command = [Path(sys.executable).with_name("rq"), "info", "--url", site.redis_server.url]
    info = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "16 queues" in info
    assert "1 workers" in info


def test_emptying_the_queues_loses_no_work(site, ns):
    site.launch("producer", WIDGETS)
    ns.widget("w")
    wait_for(lambda: sum(queue.count for queue in Queue.all(site.client)), "the job")
    assert sum(queue.empty() for queue in Queue.all(site.client)) == 1
    site.launch("worker", WIDGETS)
    ns.expect_widget("w", value=0)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_jobs_can_run_nothing_but_kubeshards_own_functions(site, ns, tmp_path):
    _, worker = site.start_all(WIDGETS)
    trace = tmp_path / "trace"
    queue = Queue("shard-0", connection=site.client, serializer=Serializer)
    worker.process.send_signal(signal.SIGSTOP)
    queue.enqueue("os.mkdir", str(trace))
    queue.enqueue(drain, 0, on_success=Callback("sys.exit"), on_failure=Callback("sys.exit"))
    queue.enqueue(drain, "no shard")
    pickled = queue.enqueue(drain, 0)
    site.client.hset(pickled.key, "data", pickle.dumps(Touch(trace)))
    site.client.hset(queue.enqueue(drain, 0).key, "created_at", "never")
    site.client.rpush(queue.key, "missing", "not an id!")
    worker.process.send_signal(signal.SIGCONT)
    becomes(lambda: site.client.keys("rq:job:*") + queue.job_ids, [])
    assert not trace.exists()
    assert len(logged(worker, "dropping")) == 4
    ns.widget("w")
    ns.expect_widget("w", value=0)
    assert http(worker.port, "/healthz")[0] == 200
