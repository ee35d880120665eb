"""The index of unwell keys, search, the last hour's totals and the count of due keys."""

import pytest

from kubeshard import Key, TerminalError
from kubeshard.errors import DecodeError, KubeshardError
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.fleet import workers
from kubeshard.store.fleet.messages import Tally
from kubeshard.store.inspection.activity import Activity, Totals
from kubeshard.store.inspection.search import Position, search
from kubeshard.store.unwell.messages import MOST_CAUSES
from kubeshard.store.unwell.reading import causes, example_of, keys_of, unwell_among
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.causes import cause_of
from tests.store.test_store import PARTS, THINGS, Rig, changes
from tests.support.unwell import end_passes


@pytest.fixture(scope="module")
def url():
    with Sandbox() as sandbox:
        yield sandbox.redis(prepared=False).url


@pytest.fixture
def store(url):
    (store := Store(url, 4)).client.flushall()
    store.check(unused=True)
    return store


def named(count, cluster="c"):
    return [Key(cluster, "things", f"shop/k{n}") for n in range(count)]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("Pod shop/web in cluster prod is gone", "Pod … in cluster … is gone"),
        ('pods "web-head" is forbidden in "shop"', 'pods "…" is forbidden in "…"'),
        ("dial 10.0.0.7:443 for 3f2a9c-77: refused", "dial … for …: refused"),
        ("S3Error: x-k8s.io/v1beta1 answered 403", "S3Error: x-k8s.io/v1beta1 answered 403"),
    ],
)
def test_a_cause_is_the_error_without_what_differs_from_key_to_key(error, cause):
    assert cause_of(Key("prod", "things", "shop/web"), error) == cause


def test_keys_are_grouped_across_clusters_and_each_is_on_one_page(store):
    failing = [*named(17), *named(9, "d")]
    end_passes(store, failing, lambda key: KeyError(f"{key.name} in {key.cluster}"))
    end_passes(store, [Key("c", "things", "refused")], lambda _: TerminalError("no"))
    end_passes(store, [Key("d", "things", "odd")], lambda _: DecodeError("too big"))
    most, *others = causes(store)
    assert (most.text, most.keys, most.clusters) == ("KeyError: '… in …'", 26, {"c": 17, "d": 9})
    assert sorted(each.state for each in others) == ["stopped", "undecodable"]
    assert [each.keys for each in causes(store, "d")] == [9, 1]
    pages = [keys_of(store, most, skip, 8) for skip in range(0, 32, 8)]
    assert list(map(len, pages)) == [8, 8, 8, 2]
    assert sorted(each.key for page in pages for each in page) == sorted(failing)
    assert "KeyError: 'shop/k" in example_of(store, pages[0][0]).traceback


def test_since_when_and_how_often_outlast_a_retry_and_a_new_cause_but_not_a_success(store):
    [key] = named(1)
    end_passes(store, [key], lambda _: KeyError("first"))
    before = unwell_among(store, [key])[key]
    end_passes(store, [key], lambda _: TerminalError("second"))
    after = unwell_among(store, [key])[key]
    assert (after.since, after.passes, after.error) == (before.since, 2, "second")
    assert [(each.state, each.keys) for each in causes(store)] == [("stopped", 1)]
    end_passes(store, [key], lambda _: None)
    declared = (keys.UNWELL, keys.CAUSES, keys.KEYS_OF_CAUSE, keys.EXAMPLES)
    assert [name for each in declared for name in store.client.keys(each.name("*", "*"))] == []


def test_a_cluster_that_leaves_takes_its_causes_along(store):
    (leases := WatchLeases(store)).want({}, ["c", "d"])
    leases.renew()
    end_passes(store, [*named(3), *named(1, "d")], lambda _: KeyError())
    leases.want({}, ["d"])
    wait_for(lambda: (leases.renew(), store.client.keys("*:c\t*")) == ({}, []), "the purge")
    assert [each.clusters for each in causes(store)] == [{"d": 1}]
    assert store.client.hlen(keys.CAUSES.name()) == 1


def test_errors_that_never_repeat_do_not_hide_the_causes_of_another_cluster(store):
    end_passes(store, named(50), lambda key: KubeshardError("x" * (1 + int(key.name[6:]))))
    end_passes(store, named(1, "d"), lambda _: KubeshardError("plain"))
    rest, *apart = causes(store)
    assert (rest.text, rest.keys, len(apart)) == ("", 50 - MOST_CAUSES, MOST_CAUSES + 1)
    assert "plain" in {each.text for each in apart}


def test_due_keys_in_more_namespaces_than_one_script_counts_are_each_counted_once(store):
    for cluster in "cde":
        enqueue(store, [Key(cluster, "things", f"n{n}/k") for n in range(700)])
    assert backlog(store) == {(cluster, "things"): 700 for cluster in "cde"}


def test_the_workers_tallies_add_up_and_are_forgotten_after_an_hour(store):
    for worker, tally in (("a", Tally(3, 1, 600)), ("b", Tally(1, 0, 400))):
        workers.heartbeat(store, worker, None, {}, tally, leaving=False)
    now = store.client.time()[0]
    assert Activity(store, now).last_hour() == Totals(4, 1, 0.25)
    step, points = Activity(store, now + 1000).series()
    assert (step, len(points), points[0]) == (60, 60, None)
    assert sum(each.passes for each in points if each) == 4
    assert Activity(store, now + 3610).last_hour() == Totals(0, 0, None)


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(url):
    Store(url, 1).client.flushall()
    rig = Rig(url)
    rig.list(rig.things, changes(THINGS, **{f"t{n}": (1,) for n in range(3000)}), "1")
    rig.list(rig.parts, changes(PARTS, **{"a*T299": (1, "t7"), "ab": (1, "t8")}), "1")

    def names(text):
        found, rest, requests = set(), Position(), 0
        while rest is not None:
            hits, _, rest = search(rig.store, text, rest, seconds=0)
            found, requests = found | {key.name for key in hits}, requests + 1
        assert requests > 2
        return found

    assert names("t299") == {"t7", "t299", *(f"t299{n}" for n in range(10))}
    assert names("a*") == {"t7"}
    many = search(rig.store, "t1", Position(), seconds=60)
    assert (len(many.hits), many.has_too_many, next(iter(many.hits)).name) == (100, True, "t1")
