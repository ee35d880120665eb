"""An installation of the released commit is upgraded in place. Its code comes from git."""

import pytest

from benchmarks import released as release
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import kubeclusters as kc
from tests.support.hub import Publication, copies
from tests.support.installation import WIDGETS, logged
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX

CONTROLLERS = f"{WIDGETS},kubecluster,replication"
SETTINGS = {"hub": "main", "publish": "configmaps"}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables that make a process run the released code."""
    try:
        return release.variables(tmp_path_factory.mktemp("released"))
    except release.NoHistoryError as error:
        pytest.skip(str(error))


def wait_until_old_workers_are_held(site):
    """That is for longer than they would pause by themselves, and is renewed each second."""

    def held_until():
        return int(site.client.hget("kubeshard:1:meta", "claims_from") or 0)

    wait_for(lambda: held_until() > 1000 * site.client.time()[0] + 7000, "the hold")
    first = held_until()
    wait_for(lambda: held_until() > first + 1500, "two renewals")


def test_no_key_has_an_old_and_a_new_pass_nothing_is_remade_and_old_keys_go(
    site, ns, released, tmp_path
):
    def versions():
        made = [each for kind in ("pods", "secrets", "services") for each in ns.items(kind)]
        made += copies(site.server, ns.name).values()
        return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in made}

    def passes(worker):
        return [each["key"].partition("/")[2] for each in logged(worker, "^pass$")]

    (gate := tmp_path / "gate").touch()
    variables, site.variables = site.variables, site.variables | released
    old_producer, old_worker = site.start_all(CONTROLLERS, **SETTINGS)
    site.variables = variables
    kc.create(ns, Cpu=kc.replicas(2))
    ns.create("configmaps", "published", {"labels": {"upgrade": ns.name}}, data={"a": "b"})
    selector = {"matchLabels": {"upgrade": ns.name}}
    publication = Publication(site.server, ns.name, "configmaps", labelSelector=selector)
    wait_for(lambda: copies(site.server, ns.name), "the copy")
    before = versions()

    # Without a new producer, a new worker leaves the work to the old ones.
    new_worker = site.launch("worker", CONTROLLERS, **SETTINGS)
    ns.widget("slow", value=1, blockedBy=str(gate))
    becomes(lambda: passes(old_worker), ["slow"])

    site.launch("producer", CONTROLLERS, **SETTINGS)
    wait_for(lambda: site.client.keys(f"{PREFIX}due:main\twidget*"), "the new queue")
    wait_until_old_workers_are_held(site)
    ns.widget("later", value=1)
    wait_until_old_workers_are_held(site)
    assert (passes(old_worker), passes(new_worker)) == (["slow"], [])

    gate.unlink()
    ns.expect_widget("later", value=1)
    assert (passes(old_worker), {*passes(new_worker)}) == (["slow"], {"slow", "later"})
    site.stop(old_producer, old_worker)
    site.settle()
    becomes(lambda: site.client.keys("kubeshard:1:*"), [])
    assert versions() == before
    publication.delete()


def test_old_workers_carry_on_after_a_rollback(site, ns, released):
    variables = site.variables
    new = site.start_all(WIDGETS)
    site.variables = variables | released
    _, old_worker = site.start_all(WIDGETS)
    wait_until_old_workers_are_held(site)
    ns.widget("during", value=1)
    ns.expect_widget("during", value=1)
    assert not logged(old_worker, "^pass$")
    site.stop(*new)
    ns.widget("after", value=1)
    ns.expect_widget("after", value=1)
