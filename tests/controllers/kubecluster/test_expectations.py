"""However late the cache is and whichever worker runs next, each pod is created exactly once."""

import time

from kubeshard import Key
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import kubeclusters as kc
from tests.support.installation import logged
from tests.support.kubeclusters import replicas
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import Audit


def codes(audit, verb, ns, resource="pods"):
    requests = audit.requests(verb, resource=resource, namespace=ns.name)
    return [each["responseStatus"]["code"] for each in requests]


def start_behind(site, proxy, workers=1):
    site.launch("producer", "kubecluster", kubeconfig=site.through(proxy))
    return [site.launch("worker", "kubecluster", log_level="debug") for _ in range(workers)]


def keep_waking(site, ns, seconds):
    """Enqueues the key again and again, so that only an expectation can keep it from running."""
    until = time.monotonic() + seconds
    wait_for(
        lambda: (
            enqueue(site.store, [Key("main", "kubecluster", f"{ns.name}/c")])
            or time.monotonic() > until
        ),
        "the delay",
    )


def test_with_the_pod_watch_delayed_200_replicas_cost_exactly_200_creates(site, ns, proxy):
    workers = start_behind(site, proxy, workers=3)
    audit = Audit(site.server)
    proxy.hold("/pods")
    kc.create(ns, Cpu=replicas(199))

    # Every service's event arrives, and settles nothing of the pods that have the same names.
    def waiting():
        return [
            field.split(b"?")[0]
            for field in site.client.hkeys(f"{PREFIX}expected:main\tkubecluster\t{ns.name}/c")
        ]

    becomes(waiting, [b"main\tv1/Pod"] * 200)
    keep_waking(site, ns, 3)
    passes = [record for each in workers for record in logged(each, "^reconciled$")]
    assert [each["result"] for each in passes if each["key"] == f"{ns.name}/c"] == ["success"]
    proxy.release()
    kc.report(ns, "c-controller-0", "Running")
    kc.expect_state(ns, "Running")
    site.wait_until_idle()
    assert (codes(audit, "create", ns), codes(audit, "delete", ns)) == ([201] * 200, [])
    assert codes(audit, "create", ns, "services") == [201] * 200

    proxy.hold("/pods")
    ns.patch("kubeclusters", "c", spec={"clusterReplicaSpec": {"Cpu": {"replicas": 99}}})
    becomes(lambda: len(ns.items("services")), 100)
    keep_waking(site, ns, 1)
    proxy.release()
    site.wait_until_idle()
    assert (len(codes(audit, "create", ns)), codes(audit, "delete", ns)) == (200, [200] * 100)


def test_more_pods_than_one_pass_creates_are_each_created_once(site, ns):
    site.start_all("kubecluster")
    audit = Audit(site.server)
    kc.create(ns, Cpu=replicas(600))
    site.wait_until_idle()
    assert codes(audit, "create", ns) == [201] * 601


def test_a_worker_killed_between_recording_and_sending_delays_by_seconds(site, ns, proxy):
    site.launch("producer", "kubecluster")
    doomed = site.launch("worker", "kubecluster", kubeconfig=site.through(proxy))
    proxy.swallow("^POST .*/pods")
    audit = Audit(site.server)
    created = kc.create(ns, wait=False)
    wait_for(lambda: proxy.swallowed, "the create to be recorded")
    doomed.kill()
    assert site.client.keys(f"{PREFIX}expected:*")
    site.launch("worker", "kubecluster")
    kc.expect_replicas(ns, created["spec"])  # within 30 s, where the expiry is 300
    assert codes(audit, "create", ns) == [201]
    assert codes(audit, "get", ns)[0] == 404


def test_a_create_whose_reply_is_lost_is_not_sent_again(site, ns, proxy):
    site.launch("producer", "kubecluster", kubeconfig=site.through(proxy))
    site.launch("worker", "kubecluster", kubeconfig=site.through(proxy))
    proxy.hold("/pods.*watch=true")
    proxy.lose_next_answer("^POST .*/pods")
    audit = Audit(site.server)
    created = kc.create(ns, wait=False)
    becomes(lambda: codes(audit, "get", ns), [200])
    keep_waking(site, ns, 0.5)
    proxy.release()
    kc.expect_replicas(ns, created["spec"])
    assert codes(audit, "create", ns) == [201]


def test_a_refused_template_costs_one_request_a_try_and_is_retried_by_backoff(site, ns):
    _, worker = site.start_all("kubecluster")
    audit = Audit(site.server)
    created = kc.create(ns, wait=False, Cpu=replicas(100, priorityClassName=ns.name))
    wait_for(lambda: codes(audit, "create", ns).count(403) >= 6, "several tries")
    kc.expect_event(ns, "FailedCreatePod", "no PriorityClass", "Warning")
    tried = audit.requests("create", resource="pods", namespace=ns.name)
    assert {each["objectRef"]["name"] for each in tried} == {"c-controller-0", "c-cpu-0"}
    assert len(logged(worker, "no PriorityClass")) == 1
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    site.server.call("POST", classes, {"metadata": {"name": ns.name}, "value": 1})
    kc.expect_replicas(ns, created["spec"])  # and no event told the controller


def test_a_recreated_cluster_gets_its_pod_as_soon_as_the_name_is_free(site, ns):
    site.start_all("kubecluster")
    site.controller_manager(site.server, "garbagecollector")
    kc.create(ns, Cpu=replicas())
    kc.bind(ns, "c-cpu-0", "node")
    old = kc.report(ns, "c-cpu-0", "Running")
    ns.delete("kubeclusters", "c")
    kc.expect_names(ns, "pods", ["c-cpu-0"])
    audit = Audit(site.server)
    created = kc.create(ns, Cpu=replicas())
    site.wait_until_idle()
    assert ns.status("kubeclusters", "c")["replicaStatuses"]["Cpu"] == {}
    assert not site.client.keys(f"{PREFIX}timers")  # so only the deletion can wake it

    site.server.call("DELETE", ns.path("pods", "c-cpu-0"), {"gracePeriodSeconds": 0})
    kc.expect_replaced(ns, "pods", "c-cpu-0", old)
    [owner] = ns.get("pods", "c-cpu-0")["metadata"]["ownerReferences"]
    assert owner["uid"] == created["metadata"]["uid"]
    becomes(lambda: codes(audit, "create", ns), [201, 201])


def test_the_garbage_collector_removes_all_and_nothing_is_made_again(site, ns, proxy):
    settings = {"gang_scheduler_name": "gang"}
    site.launch("producer", "kubecluster", kubeconfig=site.through(proxy), **settings)
    site.launch("worker", "kubecluster", **settings)
    site.controller_manager(site.server, "garbagecollector")
    kc.create(ns, Cpu=replicas(5))
    site.wait_until_idle()
    kinds = ("pods", "services", "configmaps", "secrets", "podgroups")
    assert all(ns.items(plural) for plural in kinds)
    audit = Audit(site.server)
    proxy.hold("/kubeclusters")  # the dependents are seen to go before their owner is
    ns.delete("kubeclusters", "c")
    for plural in kinds:
        kc.expect_names(ns, plural, [])
    wait_for(lambda: codes(audit, "get", ns, "kubeclusters"), "a pass on the stale owner")
    proxy.release()
    site.wait_until_idle()
    assert [
        e
        for e in audit.requests("create", namespace=ns.name)
        if e["objectRef"]["resource"] != "events"
    ] == []
    assert site.client.keys(f"*{ns.name}*") == []
