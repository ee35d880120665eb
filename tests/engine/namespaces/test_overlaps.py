"""Installations with `--namespaces` notice each other only where they overlap."""

import threading

import pytest

from kubeshard import Controller, Resource
from kubeshard.kube.kubeconfig import find_clusters
from kubeshard.log import RecurringErrors
from kubeshard.runtime.confining import confine
from kubeshard.store.connection import Store
from kubeshard.store.fleet.installation import is_first
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers import roll_call
from tests.support.objects import Namespace, becomes


class Pod(Resource, api="v1"):
    pass


class Node(Resource, api="v1"):
    pass


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for pause in ("_TICK", "_WHEN_ALONE", "_WITH_OTHERS", "_LOOK_AROUND_EVERY"):
        monkeypatch.setattr(roll_call, pause, 0.2)


class Installed:
    """The roll call of one installation, on a Redis of its own."""

    def __init__(self, site, *served, kind=Pod):
        self.name = f"overlap-{site.namespace}"
        controllers = [Controller(self.name, kind)]
        cluster = find_clusters(str(site.server.kubeconfig))["main"]
        cluster.confinement = confine(controllers, [each.name for each in served])
        self.store, self.errors = Store(site.redis().url, 16), RecurringErrors()
        calling = roll_call.RollCall(
            self.store, controllers, lambda: {"main": cluster}, self.errors
        )
        stopping = threading.Event()
        (thread := threading.Thread(target=calling.run, args=[stopping])).start()
        site.callback(thread.join)
        site.callback(stopping.set)

    def is_first(self):
        return is_first(self.store, "main", self.name)

    def problems(self):
        return " ".join(self.errors.for_status())


def test_teams_are_each_first_until_another_takes_one_of_their_namespaces(site):
    a, b, c = (Namespace(site.server) for _ in "abc")
    one, two = Installed(site, a), Installed(site, b)
    wait_for(lambda: one.is_first() and two.is_first(), "both to be first")
    late = Installed(site, b, c)
    wait_for(lambda: f"the namespace {b.name} of the cluster main" in two.problems(), "the report")
    wait_for(lambda: "This one came later" in late.problems(), "the later one's report")
    assert (two.is_first(), late.is_first(), one.problems()) == (True, False, "")


def test_an_installation_for_the_whole_cluster_overlaps_with_a_team_and_comes_first(site, ns):
    team = Installed(site, ns)
    wait_for(team.is_first, "the team to be first")
    whole = Installed(site)
    wait_for(lambda: ns.name in whole.problems() and ns.name in team.problems(), "both reports")
    becomes(lambda: (whole.is_first(), team.is_first()), (True, False))


def test_teams_that_reconcile_the_same_cluster_scoped_kind_overlap(site, ns):
    one, two = Installed(site, ns, kind=Node), Installed(site, Namespace(site.server), kind=Node)
    wait_for(lambda: one.problems() and two.problems(), "both reports")
