"""`--namespaces`, under accounts that have only the printed Roles in two namespaces."""

import json

from kubeshard import Controller, FullMetadata, Resource
from kubeshard.key import Key
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.store.inspection.key_report import key_report
from kubeshard.store.inspection.overview import overview
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.finalizers import clear_finalizers
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.namespaces.conftest import CONTROLLERS, Team
from tests.support.commands import say
from tests.support.installation import logged, wait_for_log
from tests.support.objects import Namespace, becomes

CHOSEN = {"labels": {"chosen": "yes"}}


def field(ns, widget, name):
    return ns.status("widgets", widget).get(name)


def test_only_roles_are_printed_and_only_for_the_served_namespaces(team):
    roles = [each for each in team.roles if each["kind"] != "ServiceAccount"]
    assert {each["kind"] for each in roles} == {"Role", "RoleBinding"}
    assert {each["metadata"]["namespace"] for each in roles} == {team.a.name, team.b.name}


def test_views_choices_and_lists_span_the_served_namespaces_and_no_other(team):
    for ns in (team.a, team.b, team.other):
        ns.create("configmaps", "c", CHOSEN, data={"widget": f"{team.a.name}/spans"})
        ns.widget("spans")
    both = sorted(f"{ns.name}/c" for ns in (team.a, team.b))
    team.a.expect_widget("spans", members=both, chosen=both, listed=both, refused=[])
    team.b.expect_widget("spans", members=[], chosen=both, listed=both, refused=[])
    team.b.delete("configmaps", "c")
    left = [f"{team.a.name}/c"]
    team.a.expect_widget("spans", members=left, chosen=left, listed=left, refused=[])
    assert team.other.status("widgets", "spans") == {}
    wait_for(lambda: team.b.items("events"), "the Event of the create")


def test_a_key_reads_its_own_writes_in_each_namespace(team):
    """One namespace's watch runs ahead of the other's, which must settle nothing of the other."""
    names = [f"own-{number}" for number in range(5)]
    for name in names:
        for ns in (team.a, team.b):
            ns.widget(name)
    team.settle()
    for ns in (team.a, team.b):
        for name in names:
            assert len(logged(team.worker, f"creating for {ns.name}/{name}$")) == 1
    assert overview(team.store).pending_writes == 0


def test_whatever_names_another_namespace_is_refused_and_never_reads_as_absent(team):
    team.a.widget("peeks", peek=team.other.name)
    every_call = ["fetch", "watch", "watch by name", "get", "list", "create", "node"]
    becomes(lambda: field(team.a, "peeks", "refused"), every_call)
    team.a.create("configmaps", "astray", data={"widget": f"{team.other.name}/spans"})
    enqueue(team.store, [Key("main", "tenant", f"{team.other.name}/woken")])
    team.a.create("configmaps", "orphan", data={"widget": f"{team.a.name}/absent"})
    wait_for_log(team.worker, f"cleaning up after {team.a.name}/absent")
    team.settle()
    assert not logged(team.worker, f"cleaning up after {team.other.name}")
    assert not key_report(team.store, Key("main", "tenant", f"{team.other.name}/spans")).is_known


def test_owners_are_looked_up_and_the_workloads_command_shows_them(team):
    for ns in (team.a, team.b, team.other):
        ns.pod("p", owners=["gone"])
    team.settle()
    rows = json.loads(say(team, "workloads", "--json"))
    assert {row["namespace"] for row in rows} == {team.a.name, team.b.name}


def test_everything_heals_after_a_flush(team):
    team.client.flushall()
    team.b.create("configmaps", "late", data={"widget": f"{team.a.name}/healed"})
    team.a.widget("healed")
    becomes(lambda: field(team.a, "healed", "members"), [f"{team.b.name}/late"])


def test_nothing_was_forbidden_and_nothing_outside_the_namespaces_was_asked_for(team):
    team.a.widget("audited")
    wait_for(lambda: team.a.status("widgets", "audited"), "its status")
    wait_for(lambda: [e for e in team.requests() if "/leases/" in e["requestURI"]], "the roll call")
    requests = team.requests()
    assert [e["requestURI"] for e in requests if e["responseStatus"]["code"] == 403] == []
    asked = {e["objectRef"].get("namespace") for e in requests if "objectRef" in e}
    assert asked == {team.a.name, team.b.name}


def test_a_change_of_the_list_makes_no_namespace_look_empty(cluster):
    with Team(cluster) as site:
        a, b = site.a, site.b
        site.grant(CONTROLLERS, a, b)
        old = [site.serve("producer", a, b), site.serve("worker", a, b)]
        b.widget("w")
        wait_for(lambda: b.status("widgets", "w"), "its status")
        site.stop(old[1])
        b.widget("still-due")
        a.widget("w")
        # As in a rolling upgrade, the new processes start while an old one still runs.
        site.serve("producer", a)
        worker = site.serve("worker", a)
        problem = f"it serves only {a.name}, and the producers watch only "
        wait_for(lambda: problem in str(overview(site.store).problems), "the mismatch in `status`")
        assert a.status("widgets", "w") == {}
        site.stop(old[0])
        wait_for(lambda: a.status("widgets", "w"), "the new worker's pass")
        site.settle()
        assert not logged(worker, "cleaning up")
        assert b.status("widgets", "still-due") == {}
        assert b.name.encode() not in b"".join(site.client.keys())


def test_a_worker_that_was_given_no_list_does_no_work(cluster):
    with Team(cluster) as site:
        site.grant(CONTROLLERS, site.a)
        site.serve("producer", site.a)
        site.a.widget("w")
        site.serve("worker")
        problem = f"it serves all namespaces, and the producers watch only {site.a.name}"
        wait_for(lambda: problem in str(overview(site.store).problems), "the mismatch in `status`")
        assert site.a.status("widgets", "w") == {}


def test_a_namespace_that_cannot_be_listed_leaves_the_view_unknown_and_is_named(cluster):
    with Team(cluster) as site:
        a, b = site.a, site.b
        site.grant(CONTROLLERS, a)
        a.widget("w")
        b.create("configmaps", "c", data={"widget": f"{a.name}/w"})
        for role in ("producer", "worker"):
            site.serve(role, a, b)

        def states():
            watches = overview(site.store).watches
            return {(each.watch.rpartition(" in ")[2], each.state) for each in watches}

        def unlisted():
            views = key_report(site.store, Key("main", "tenant", f"{a.name}/w")).views
            return {each.watch.rpartition(" in ")[2] for each in views if not each.complete}

        becomes(states, {(a.name, "following"), (b.name, "failing")})
        assert unlisted() == {b.name}
        assert a.status("widgets", "w") == {}
        site.grant(CONTROLLERS, a, b)
        becomes(lambda: field(a, "w", "members"), [f"{b.name}/c"])


MISDECLARED = """
from kubeshard import *

class Pod(Resource, api="v1", namespaced=False):
    pass

pods = Controller("pods", Pod)
pods.reconcile(print)
"""


def test_a_kind_whose_scope_is_declared_wrongly_is_not_watched(site, ns, tmp_path):
    (tmp_path / "pods.py").write_text(MISDECLARED)
    producer = site.launch("producer", tmp_path / "pods.py", namespaces=ns.name)
    wait_for_log(producer, "declare its view with `namespaced=True`")


class Held(Resource, api="v1", kind="ConfigMap"):
    metadata: FullMetadata


def test_finalizers_are_cleared_only_in_the_given_namespaces(cluster, ns):
    controller = Controller("holder", Held, finalizer="example.com/holder")
    with Namespace(cluster) as other:
        for each in (ns, other):
            each.create("configmaps", "c", {"finalizers": [controller.finalizer]})
        clusters = find_clusters(str(cluster.kubeconfig))
        clear_finalizers([controller], clusters, [ns.name])
        held = ["finalizers" in each.get("configmaps", "c")["metadata"] for each in (ns, other)]
        clear_finalizers([controller], clusters, [other.name])
    assert held == [False, True]
