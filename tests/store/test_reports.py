"""What `status`, `explain` and the dashboard say when some of the processes are missing."""

import pytest

from kubeshard import Key
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.fleet import pauses, workers
from kubeshard.store.fleet.reports import Coverage, Serving, WorkerDetails
from kubeshard.store.inspection.daemons import Daemons
from kubeshard.store.inspection.diagnosis import diagnose
from kubeshard.store.inspection.explanation import findings
from kubeshard.store.inspection.key_lookup import clusters_matching
from kubeshard.store.inspection.key_report import key_report
from kubeshard.store.inspection.overview import overview
from kubeshard.store.inspection.status import Status
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.store.test_store import THINGS, Rig, changes

KEY = Key("c", "things", "a")


@pytest.fixture(scope="module")
def url():
    with Sandbox() as sandbox:
        yield sandbox.redis(prepared=False).url


@pytest.fixture
def rig(url):
    Store(url, 1).client.flushall()
    rig = Rig(url)
    rig.list(rig.things, changes(THINGS, a=(1,)), "1")
    stay_alive(rig.store, keys.PRODUCERS)
    return rig


def shift(store, declared, seconds):
    """Moves all the times in a sorted set."""
    for member in store.client.zrange(store.key(declared), 0, -1):
        store.client.zincrby(store.key(declared), 1000 * seconds, member)


def stay_alive(store, processes):
    shift(store, processes, 600)


def add_worker(store, controller, shards):
    details = WorkerDetails(Coverage("", shards, [controller], ()), Serving((), 0, (), (), 1, ()))
    workers.heartbeat(store, controller, None, details, None, leaving=False)
    stay_alive(store, keys.WORKERS)


def test_a_controller_or_shard_that_lacks_a_process_is_named_although_no_key_is_due(rig):
    def problems():
        return [each for each in diagnose(overview(rig.store), []) if "Watches" not in each]

    add_worker(rig.store, "other", [0])
    assert problems() == [
        "No producer has the controller other, so no change is noticed for it.",
        "No worker has the controller things, so its keys are not reconciled.",
    ]
    rig.finish(*rig.claim())
    listed = Status(rig.store, sample=False).controllers()
    assert [(each.name, each.workers) for each in listed] == [("other", 1), ("things", 0)]
    add_worker(rig.store, "things", [])
    assert problems()[1:] == ["Shards on which no worker has things: 0."]
    add_worker(rig.store, "things", [0])
    assert problems()[1:] == []


def test_clusters_stay_in_the_reports_however_long_no_producer_runs(rig):
    shift(rig.store, keys.WANTED, -3600)
    assert overview(rig.store).watches == []  # a live producer has given them up
    rig.leases.leave()
    status = Status(rig.store, sample=False)
    assert [(each.name, each.load.due) for each in status.clusters()] == [("c", 1)]
    assert clusters_matching(status.whole, None) == ["c"]


@pytest.mark.parametrize("left_behind", [keys.LEASES, keys.TIMERS], ids=["lease", "timer"])
def test_a_key_is_not_said_to_run_or_to_wait_after_the_last_worker_has_died(rig, left_behind):
    [claim] = rig.claim()
    if left_behind is keys.TIMERS:
        rig.finish(claim, delay=60_000)
    shift(rig.store, left_behind, -3600)
    whole = overview(rig.store)
    now = findings(key_report(rig.store, KEY), whole)[0]
    assert now.text.startswith("Due for")
    assert now.text.endswith("No live worker has things and that shard.")
    assert (now.is_trouble, whole.running) == (True, 0)


def test_daemons_that_a_pause_holds_back_are_no_problem_of_their_own(rig):
    def is_blamed_on_workers():
        whole = overview(rig.store)
        whole.daemons = [Daemons("c", "things", 0, 3, 0, 0, {"w": 0}, {}, unserved_for=60)]
        return any("wait for a worker" in each for each in diagnose(whole, []))

    assert is_blamed_on_workers()
    pauses.pause(rig.store, controller="things")
    assert not is_blamed_on_workers()
