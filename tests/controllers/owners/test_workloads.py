"""The workloads controller, through `kubeshard workloads`."""

import json

from kubeshard.owners import OwnerKey
from kubeshard_cli.sandbox.api_server import LIMITED
from tests.controllers.owners.chains import Chains, owned_by
from tests.support.commands import kubeshard
from tests.support.installation import logged
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import WRITES, Audit, audited_server


def show(site, *arguments):
    return kubeshard("workloads", *arguments, redis_url=site.redis_server.url)


def rows(site, ns, *arguments):
    return json.loads(show(site, "--json", "-n", ns.name, *arguments).stdout)


def title(row):
    return row["owner"]["name"] if row["owner"] else row["bucket"]


def expect_pods(site, ns, **counts):
    becomes(lambda: {title(row): row["pods"] for row in rows(site, ns)}, counts)


def test_pods_add_up_under_their_top_owner_and_nothing_is_written(site, ns):
    audit = Audit(site.server)
    children = site.start_all("workloads")
    resources = {"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"cpu": "1"}}
    web = ns.workload("Deployment", "web", 2, resources=resources)
    ns.pod_names(2)
    ns.change(web, spec={"template": {"metadata": {"annotations": {"version": "2"}}}})
    first, second, _ = ns.pod_names(3)  # in two ReplicaSets
    restarted = {"name": "main", "restartCount": 4, "image": "none", "imageID": "", "ready": True}
    ready = [{"type": "Ready", "status": "True"}]
    ns.change(web, spec={"paused": True, "minReadySeconds": 500})
    for pod in (first, second):
        ns.set_status("pods", pod, phase="Running", conditions=ready, containerStatuses=[restarted])
    ns.cron_job("nightly")
    ns.pod_of("static", OwnerKey("v1", "Node", "", "node", "uid"))
    ns.pod_of("lost", web._replace(name="gone"))
    ns.pod_of("odd", OwnerKey("example.com/v1", "Mystery", "", "m", "uid"))
    ns.pod_of("unscalable", ns.make("Widget", "w"))
    ns.pod(
        "finished",
        phase="Succeeded",
        containers=[{"name": "main", "image": "none", "resources": resources}],
    )
    expect_pods(site, ns, web=3, nightly=1, static=1, unresolved=2, unowned=2)

    found = {title(row): row for row in rows(site, ns)}
    assert found["web"] == {
        "cluster": "main",
        "namespace": ns.name,
        "bucket": "owned",
        "owner": {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "namespace": ns.name,
            "name": "web",
        },
        "pods": 3,
        "phases": {"Running": 2, "Pending": 1},
        "ready": 2,
        "restarts": 8,
        "requests": {"cpu": "750m", "memory": "3Gi"},
        "limits": {"cpu": "3"},
        "errors": [],
    }
    assert (found["unowned"]["phases"], found["unowned"]["requests"]) == (
        {"Pending": 1, "Succeeded": 1},
        {},
    )
    assert [error.split(":")[0] for error in found["unresolved"]["errors"]] == [
        "OwnerLookupFailed",
        "OwnerNotFound",
    ]

    table = show(site, "-n", ns.name, "--sort", "restarts")
    header, most, *_, total = map(str.split, table.stdout.splitlines())
    assert dict(zip(header, most, strict=True))["WORKLOAD"] == "Deployment/web"
    assert total[:2] == ["Total", str(len(ns.items("pods")))]
    assert f"Deployment {ns.name}/gone does not exist" in table.stderr
    assert [title(row) for row in rows(site, ns, "--kind", "cronjob")] == ["nightly"]
    assert [title(row) for row in rows(site, ns, "--kind", "static")] == ["static"]
    assert audit.requests(*WRITES) == []
    assert [len(logged(child, "")) for child in children] == [1, 1]  # that each has started


def test_pods_follow_a_change_anywhere_in_their_chain_and_leave_nothing(site, ns):
    site.start_all("workloads", owner_refresh=0.3)
    database = ns.workload("StatefulSet", "db")
    expect_pods(site, ns, db=1)
    first, second = (ns.workload("Deployment", name, 0) for name in ("first", "second"))
    ns.change(database, metadata=owned_by(first))
    expect_pods(site, ns, first=1)
    ns.change(first, metadata=owned_by(second))
    expect_pods(site, ns, second=1)
    ns.remove(second)
    expect_pods(site, ns, unresolved=1)

    widget = ns.make("Widget", "w")
    ns.change(first, metadata=owned_by(widget))
    expect_pods(site, ns, first=1)
    ns.change(widget, metadata=owned_by(ns.make("Gadget", "g", spec={"replicas": 1})))
    expect_pods(site, ns, g=1)  # which only a refresh can have noticed

    site.client.flushall()
    becomes(lambda: show(site).returncode, 0)
    expect_pods(site, ns, g=1)
    ns.remove(database)
    ns.delete("pods", "db-0")
    expect_pods(site, ns)
    assert site.client.keys(f"{PREFIX}subscri*{ns.name}*") == []


def test_clusters_stay_apart_and_stale_figures_are_marked(site, ns):
    assert "add workloads to KUBESHARD_CONTROLLERS" in show(site).stderr
    other = audited_server(site, "other")
    twin = Chains(other, ns.name)
    kubeconfig = site.write_kubeconfig(site.server.config(LIMITED), other.config(LIMITED))
    producer, _ = site.start_all("workloads", kubeconfig=kubeconfig, contexts="*")
    for place, top in ((ns, "here"), (twin, "there")):
        place.pod_of(
            "p", place.workload("Deployment", "web", 0, place.workload("Deployment", top, 0))
        )
    becomes(
        lambda: [(row["cluster"], title(row)) for row in rows(site, ns)],
        [("main", "here"), ("other", "there")],
    )
    assert [title(row) for row in rows(site, ns, "--cluster", "oth*")] == ["there"]
    assert "choose from main, other" in show(site, "--cluster", "third").stderr
    becomes(lambda: show(site, "-n", ns.name).stderr, "")
    producer.kill()
    becomes(lambda: "Not up to date: main, other" in show(site).stderr, True)
