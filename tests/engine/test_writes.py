"""What reaches the API server when the cache is late, a reply is lost or an object is replaced."""

import signal
import threading

from kubeshard.settings import Settings
from kubeshard.testing import FakeRecorder
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.worker import Worker
from tests.support.installation import WIDGETS, logged, wait_for_log
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import Audit


def codes(audit):
    return [each["responseStatus"]["code"] for each in audit.requests("patch")]


def test_a_status_computed_for_a_deleted_group_never_lands_on_its_namesake(site, ns, proxy):
    site.launch("producer", "podgroup", kubeconfig=site.through(proxy))
    site.launch("worker", "podgroup")
    ns.group("g", 1)
    ns.pod("p", "g")
    ns.expect_group("g", "Scheduling")
    site.wait_until_idle()
    proxy.hold("/podgroups")
    ns.delete("podgroups", "g")
    ns.group("g", 5)
    audit = Audit(site.server)
    ns.set_status("pods", "p", phase="Succeeded")  # which finishes the old group
    wait_for(lambda: codes(audit), "the late write")
    wait_for(lambda: audit.requests("get", resource="podgroups"), "the key to wait for the cache")
    assert codes(audit) == [409]
    assert ns.status("podgroups", "g") == {}
    proxy.release()
    ns.expect_group("g", "Pending", succeeded=1)


def test_a_new_group_is_not_failed_by_the_cached_pods_of_its_predecessor(site, ns, proxy):
    site.launch("producer", "podgroup", kubeconfig=site.through(proxy))
    site.launch("worker", "podgroup")
    ns.group("g", 1)
    ns.pod("p", "g", "Failed")
    ns.expect_group("g", "Failed", failed=1)
    proxy.hold("/pods")
    audit = Audit(site.server)
    ns.delete("pods", "p")
    ns.delete("podgroups", "g")
    ns.group("g", 1)
    wait_for(lambda: audit.requests("get", resource="pods"), "a pass on the stale pods")
    site.wait_until_idle()
    assert ns.status("podgroups", "g") == {}
    proxy.release()
    ns.expect_group("g", "Pending")


def test_a_key_reads_its_own_writes_on_any_worker(site, ns):
    _, *workers = site.start_all(WIDGETS, workers=2)
    audit = Audit(site.server)
    ns.widget("w", countTo=100, againAfter=0.001)
    ns.expect_widget("w", value=0, count=100)
    seen = [each["count"] for worker in workers for each in logged(worker, "^pass$")]
    assert sorted(count for count in seen if count < 100) == list(range(100))
    assert set(codes(audit)) == {200}


def test_a_key_does_not_run_while_its_write_is_missing_from_the_cache(site, ns, proxy, tmp_path):
    site.launch("producer", WIDGETS, kubeconfig=site.through(proxy))
    worker = site.launch("worker", WIDGETS)
    (gate := tmp_path / "gate").touch()
    ns.widget("w", countTo=1, againAfter=0.001, blockedBy=str(gate))
    wait_for_log(worker, "^pass$")
    proxy.hold("/widgets")
    gate.unlink()
    held = f"hold\tmain\twidget\t{ns.name}/w"
    wait_for(lambda: site.client.zscore(f"{PREFIX}timers", held), "the key to be held")
    assert len(logged(worker, "^pass$")) == 1
    proxy.release()
    wait_for(lambda: len(logged(worker, "^pass$")) > 1, "the next pass")
    assert logged(worker, "^pass$")[1]["count"] == 1


def test_a_write_whose_reply_is_lost_is_settled_by_a_live_read(site, ns, proxy, tmp_path):
    site.launch("producer", WIDGETS, kubeconfig=site.through(proxy))
    worker = site.launch("worker", WIDGETS, kubeconfig=site.through(proxy))
    (gate := tmp_path / "gate").touch()
    ns.widget("w", countTo=1, blockedBy=str(gate))
    wait_for_log(worker, "^pass$")
    audit = Audit(site.server)
    proxy.hold("watch=true")
    proxy.lose_next_answer("^PATCH")
    gate.unlink()
    wait_for(lambda: audit.requests("get", resource="widgets", name="w"), "the live read")
    assert (proxy.lost, len(logged(worker, "^pass$"))) == (1, 1)
    proxy.release()
    ns.expect_widget("w", value=0, count=1)
    becomes(lambda: codes(audit), [200, 200])


def test_a_worker_paused_past_its_lease_may_not_write(site, ns, tmp_path):
    _, paused = site.start_all(WIDGETS)
    (gate := tmp_path / "gate").touch()
    ns.widget("w", value=1, blockedBy=str(gate))
    wait_for_log(paused, "^pass$")
    paused.process.send_signal(signal.SIGSTOP)
    gate.unlink()
    site.launch("worker", WIDGETS)
    ns.expect_widget("w", value=1)
    site.wait_until_idle()
    audit = Audit(site.server)
    paused.process.send_signal(signal.SIGCONT)
    wait_for_log(paused, "lease has run out")
    assert codes(audit) == []


def test_repeats_of_an_event_are_counted_across_a_flush_and_limited(site, ns):
    site.start_all(WIDGETS)
    ns.widget("w", message="hello")

    def counts():
        return [event["count"] for event in ns.items("events")]

    becomes(counts, [2])  # one pass for the object, and one for its own write
    site.client.flushall()
    becomes(counts, [3])
    audit = Audit(site.server)
    for value in range(1, 30):
        ns.patch("widgets", "w", spec={"value": value})
        ns.expect_widget("w", value=value)
    site.wait_until_idle()
    assert 20 <= len(audit.requests("patch", "create", resource="events")) <= 25
    assert len(counts()) == 1


def test_a_fake_recorder_keeps_events_from_the_cluster(site, ns):
    site.launch("producer", "elasticquota")
    recorder = FakeRecorder(buffer_size=1)
    settings = Settings(
        controllers=("elasticquota",), redis_url=site.redis_server.url, kubeconfig=site.kubeconfig
    )
    worker = Worker(settings, recorder)
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        ns.create("elasticquotas", "q", spec={"max": {"cpu": 1}})
        becomes(
            lambda: recorder.events,
            [f"Normal Synced Elastic Quota {ns.name}/q synced successfully"],
        )
        ns.patch("elasticquotas", "q", spec={"max": {"memory": 1}})
        becomes(lambda: recorder.dropped, 1)
    finally:
        worker.stop()
        thread.join()
    assert (len(recorder.events), ns.items("events")) == (1, [])
