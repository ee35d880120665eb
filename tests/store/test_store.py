"""The scripts, driven directly on a real Redis."""

import time
from collections import Counter

import msgspec
import pytest

from kubeshard import Controller, Fields, Key, Resource, by_label
from kubeshard.api.resource import Head
from kubeshard.api.view import SHARED, View
from kubeshard.errors import Fenced
from kubeshard.key import scoped
from kubeshard.settings import Settings
from kubeshard.store.cache.reading import read_bodies
from kubeshard.store.cache.writer import CacheWriter
from kubeshard.store.connection import Store
from kubeshard.store.expectations.messages import (
    AWAITING,
    UPDATING,
    Expectation,
    StoredExpectation,
    UnconfirmedWrite,
)
from kubeshard.store.messages import decode, unpack
from kubeshard.store.timing import LEASE
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.backlog import backlog
from kubeshard.store.workqueue.during_pass import Intent, before_acting
from kubeshard.store.workqueue.messages import BACKGROUND, FRESH, INCOMPLETE, Outcome, StoredState
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.redis_keys import PREFIX


class Spec(Fields):
    size: int = 0


class Thing(Resource, api="example.com/v1"):
    spec: Spec


class Part(Resource, api="example.com/v1"):
    spec: Spec


CONTROLLER = Controller("things", Thing, watches={Part: by_label("thing")})
THINGS, PARTS = CONTROLLER.views.values()


def changes(view, **objects):
    """Each object as (size, thing), or None for a deleted one."""

    def entries(name, size, thing=""):
        body = {"metadata": {"name": name, "labels": {"thing": thing}}, "spec": {"size": size}}
        raw = msgspec.json.encode(body)
        return [view.entry(msgspec.json.decode(raw, type=Head), raw)]

    return {name: given and entries(name, *given) for name, given in objects.items()}


class Rig:
    def __init__(self, url):
        self.store = Store(url, 1)
        self.store.check(unused=True)
        self.queue = WorkQueue(self.store, ["c", "d"], {"things": [THINGS.name, PARTS.name]})
        self.watches = [scoped("c", str(view.source)) for view in (THINGS, PARTS)]
        self.leases = self.producer(THINGS, PARTS)
        self.things, self.parts = self.writers(self.leases)

    def producer(self, *views):
        wanted = {scoped("c", str(view.source)): [scoped("c", view.name)] for view in views}
        leases = WatchLeases(self.store)
        leases.want(wanted)
        return leases

    def writers(self, leases):
        tokens = leases.renew()
        writers = [
            CacheWriter(self.store, "c", [view], tokens[watch])
            for view, watch in zip((THINGS, PARTS), self.watches, strict=True)
        ]
        for writer in writers:
            writer.open("uid")
        return writers

    def list(self, writer, objects, version):
        writer.begin_listing()
        writer.ingest(objects)
        writer.finish_listing(version)

    def claim(self, room=5000):
        return self.queue.exchange(shards=[0], room=room).claims

    def finish(self, claim, versions=None, delay=None, views=()):
        replies = {write: Expectation(AWAITING, each) for write, each in (versions or {}).items()}
        outcome = Outcome(claim.key.stored, claim.token, "done", FRESH, delay)
        self.queue.exchange(outcomes=[outcome._replace(expectations=replies, awaited_views=views)])

    def announce(self, claim, write):
        before_acting(self.store, claim, Intent({write: Expectation(UPDATING)}))

    def run(self, room=5000):
        claims = self.claim(room)
        for claim in claims:
            self.finish(claim)
        return sorted(claim.key.name for claim in claims)

    def write(self, version):
        """Key `a` writes and is told `version`, or nothing if that is None. It runs again."""
        enqueue(self.store, [Key("c", "things", "a")])
        [claim] = self.claim()
        write = f"{self.watches[0]}\na"
        self.announce(claim, write)
        self.finish(claim, {} if version is None else {write: version}, delay=0)


@pytest.fixture
def rig(sandbox):
    rig = Rig(sandbox.redis(prepared=False).url)
    rig.list(rig.things, {}, "1")
    rig.list(rig.parts, {}, "1")
    return rig


def test_a_change_wakes_the_old_key_and_the_new_and_no_change_wakes_nobody(rig):
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "2")
    assert rig.run() == ["a"]
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "3")
    assert rig.run() == []
    rig.parts.ingest(changes(PARTS, p=(1, "b")), "4")
    assert rig.run() == ["a", "b"]
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "5")
    rig.parts.ingest(changes(PARTS, p=None), "6")
    assert rig.run() == ["a", "b"]
    assert rig.store.client.keys(f"{PREFIX}[eo][nb][tj]*") == []


def test_a_relist_wakes_only_what_differs(rig):
    rig.parts.ingest(changes(PARTS, same=(1, "a"), grown=(1, "b"), gone=(1, "c")), "2")
    rig.run()
    rig.list(rig.parts, changes(PARTS, same=(1, "a"), grown=(2, "b"), new=(1, "d")), "9")
    assert rig.run() == ["b", "c", "d"]


def test_a_key_that_met_an_incomplete_view_runs_when_it_is_complete(rig):
    rig.parts.begin_listing()
    rig.things.ingest(changes(THINGS, a=(1,)), "2")
    [claim] = rig.claim()
    view = scoped("c", PARTS.name)
    assert claim.objects[1] == INCOMPLETE
    assert read_bodies(rig.store, view, "a") is None
    rig.finish(claim, views=[view])
    assert rig.run() == []
    rig.parts.finish_listing("2")
    assert rig.run() == ["a"]


def test_listings_larger_than_a_script_takes_are_swept_and_released_whole(rig):
    rig.things.begin_listing()
    for start in range(0, 2500, 500):
        rig.things.ingest(changes(THINGS, **{f"t{start + n}": (1,) for n in range(500)}))
    rig.things.finish_listing("2")
    assert sum(len(rig.run(500)) for _ in range(6)) == 2500
    rig.list(rig.things, {}, "3")
    assert sum(len(rig.run(500)) for _ in range(6)) == 2500
    assert rig.store.client.keys(f"{PREFIX}[eo][nb][tj]*") == []


@pytest.mark.parametrize("meanwhile", ["changes", "a flush"])
def test_a_huge_key_is_read_in_pieces_and_still_as_one_snapshot(rig, monkeypatch, meanwhile):
    def resize(numbers, size):
        for start in range(0, len(numbers), 500):
            batch = {f"p{n}": size and (size, "a") for n in numbers[start : start + 500]}
            rig.parts.ingest(changes(PARTS, **batch), str(int(rig.parts.position) + 1))

    def between_pieces(*words):
        monkeypatch.undo()
        if meanwhile == "a flush":
            rig.store.client.flushall()
        else:
            resize(range(100), None)
            resize(range(100, 12_100), 2)
        return rig.store.command(*words)

    resize(range(12_000), 1)
    monkeypatch.setattr(rig.store, "command", between_pieces)
    bodies = read_bodies(rig.store, scoped("c", PARTS.name), "a")
    found = bodies and {part.metadata.name: part.spec.size for part in PARTS.load(bodies)}
    assert found == (None if meanwhile == "a flush" else {f"p{n}": 2 for n in range(100, 12_100)})
    assert (
        rig.store.client.keys(f"{PREFIX}changed_while_reading:*")
        + rig.store.client.keys("*:readers")
        == []
    )


def test_a_producer_that_lost_its_watch_or_its_place_is_refused(rig):
    rig.things.position = "0"
    with pytest.raises(Fenced):
        rig.things.ingest(changes(THINGS, a=(1,)), "2")
    rig.leases.leave()
    _, successor = rig.writers(rig.producer(THINGS, PARTS))
    with pytest.raises(Fenced):
        rig.parts.ingest(changes(PARTS, p=(1, "a")), "2")
    assert (successor.position, rig.run()) == ("1", [])


def test_a_batch_that_failed_is_not_taken_for_noise_when_it_comes_again(rig):
    batch = changes(PARTS, p=(1, "a"))
    rig.store.client.config_set("maxmemory", 1)
    with pytest.raises(Exception, match="memory"):
        rig.parts.ingest(batch, "2")
    rig.store.client.config_set("maxmemory", 0)
    rig.parts.open("uid")
    rig.parts.ingest(batch, "2")
    assert rig.run() == ["a"]


@pytest.mark.parametrize(
    ("short", "enough"), [("9", "10"), (str(2**70), str(2**70 + 1)), ("opaque-z", "opaque-b")]
)
def test_a_key_waits_until_the_watch_reaches_its_write(rig, short, enough):
    rig.write(enough)
    assert rig.run() == []
    rig.things.ingest({}, short)
    assert rig.run() == []
    rig.things.ingest({}, enough)
    assert rig.run() == ["a"]
    assert rig.store.client.keys(f"{PREFIX}[ae][wx]*") == []


def test_a_write_that_the_watch_has_already_shown_holds_nothing(rig):
    rig.things.ingest({}, "20")
    rig.write("19")
    assert rig.run() == ["a"]


def test_a_listing_settles_writes_even_if_versions_went_backwards(rig):
    rig.write("500")
    assert rig.run() == []
    rig.list(rig.things, {}, "7")
    assert rig.run() == ["a"]


def test_a_write_without_a_reply_comes_back_unconfirmed(rig):
    rig.write(None)
    [claim] = rig.claim()
    [write] = decode(list[UnconfirmedWrite], claim.unconfirmed_writes)
    assert (write.write, write.state) == (f"{rig.watches[0]}\na", UPDATING)


def test_an_expectation_that_never_settles_expires(rig):
    rig.write("500")
    [name] = rig.store.client.keys(f"{PREFIX}expected:*")
    [(write, packed)] = rig.store.client.hgetall(name).items()
    stored = unpack(StoredExpectation, packed)
    assert 299 < stored.expires_at / 1000 - time.time() <= 300
    soon = stored._replace(expires_at=round(time.time() * 1000) + 300)
    rig.store.client.hset(name, write, msgspec.msgpack.encode(soon))
    assert rig.run() == []
    assert wait_for(rig.run, "the expiry") == ["a"]
    assert rig.store.client.keys(f"{PREFIX}[ae][wx]*") == []


def keys(cluster, prefix, count):
    return [Key(cluster, "things", f"{prefix}{n}") for n in range(count)]


def subscribed_to_by(rig, count):
    """A writer of a shared view, in which that many keys subscribe to the objects under `a`."""
    view = View(SHARED, Part, by_label("thing"))
    writer = CacheWriter(rig.store, "c", [view], rig.leases.renew()[rig.watches[1]])
    writer.open("uid")
    rig.list(writer, {}, "1")
    rig.queue = WorkQueue(rig.store, "c", {"things": [THINGS.name]})
    subscribers = [key.stored for key in keys("c", "f", count)]
    rig.store.client.sadd(f"{PREFIX}subscribers:{scoped('c', view.name)}\ta", *subscribers)
    return view, writer


def take_due(rig):
    """Empties the queue, once workers have no more subscribers to wake."""
    wait_for(lambda: rig.queue.exchange().wait != 0, "the last subscriber")
    pattern, client = f"{PREFIX}due:*", rig.store.client
    return sum(len(client.zpopmin(name, 1 << 20)) for name in client.keys(pattern))


def test_very_many_subscribers_are_woken_in_steps_and_all_after_the_last_change(rig):
    view, writer = subscribed_to_by(rig, 6000)
    writer.ingest(changes(view, p=(1, "a")), "2")
    assert 0 < backlog(rig.store).total() < 1500
    rig.store.client.delete(*rig.store.client.keys(f"{PREFIX}due:*"))  # these have run already
    writer.ingest(changes(view, p=(2, "a")), "3")
    assert (take_due(rig), take_due(rig)) == (6000, 0)


def test_subscribers_of_a_view_that_is_being_listed_wait_for_it(rig):
    view, writer = subscribed_to_by(rig, 3000)
    writer.begin_listing()
    writer.ingest(changes(view, p=(1, "a")))
    assert take_due(rig) == 0
    writer.finish_listing("2")
    assert take_due(rig) == 3000


def test_fresh_changes_go_first_without_starving_the_rest(rig):
    enqueue(rig.store, keys("c", "listed", 50), BACKGROUND)
    enqueue(rig.store, keys("c", "fresh", 50))
    first = [rig.claim(1)[0].key.name.startswith("fresh") for _ in range(32)]
    assert first.count(True) == 28


@pytest.mark.parametrize("shown_before_the_reply", [True, False])
@pytest.mark.parametrize("priority", [FRESH, BACKGROUND])
def test_the_echo_of_a_write_is_as_urgent_as_its_pass(rig, priority, shown_before_the_reply):
    enqueue(rig.store, [Key("c", "things", "a")], priority)
    [claim], write = rig.claim(), f"{rig.watches[0]}\na"
    rig.announce(claim, write)
    outcome = claim.hand_back()._replace(
        delay_ms=None, expectations={write: Expectation(AWAITING, "2")}
    )
    steps = [
        lambda: rig.queue.exchange(outcomes=[outcome]),
        lambda: rig.things.ingest(changes(THINGS, a=(1,)), "2"),
    ]
    for step in reversed(steps) if shown_before_the_reply else steps:
        step()
    [echo] = rig.claim()
    rig.finish(echo)
    rig.things.ingest(changes(THINGS, a=(2,)), "3")
    assert [each.priority for each in (echo, *rig.claim())] == [priority, FRESH]


def test_a_shards_fresh_keys_do_not_use_up_the_turns_of_its_listed_ones(sandbox):
    store = Store(sandbox.redis().url, Settings.shard_count)
    queue, served = WorkQueue(store, "c", {"things": []}), Counter()
    enqueue(store, keys("c", "listed", 500), BACKGROUND)
    for _ in range(64):
        enqueue(store, keys("c", "busy", 1))
        claims = queue.exchange(shards=range(store.shard_count), room=2).claims
        served.update(claim.shard for claim in claims if claim.priority == BACKGROUND)
        queue.exchange(outcomes=[claim.hand_back()._replace(delay_ms=None) for claim in claims])
    assert (len(served), min(served.values())) == (store.shard_count, 4)


def test_clusters_take_turns(rig):
    rig.queue = WorkQueue(rig.store, "cd", {"things": []})
    enqueue(rig.store, keys("c", "noisy", 100))
    rig.claim(1)
    enqueue(rig.store, keys("d", "quiet", 3))
    assert [rig.claim(1)[0].key.cluster for _ in range(6)] == list("dcdcdc")


def test_a_costly_key_rests_between_passes_only_if_it_keeps_changing(rig):
    def costly_pass(enqueued_meanwhile):
        enqueue(rig.store, keys("c", "a", 1))
        [claim] = rig.claim()
        enqueue(rig.store, keys("c", "a", int(enqueued_meanwhile)))
        outcome = claim.hand_back()._replace(delay_ms=None, rest_ms=1000)
        return rig.queue.exchange(outcomes=[outcome]).wait

    assert costly_pass(enqueued_meanwhile=False) is None
    assert costly_pass(enqueued_meanwhile=True) == 1
    enqueue(rig.store, keys("c", "a", 1))
    assert rig.run() == []
    assert wait_for(rig.run, "the rest to end") == ["a0"]
    assert rig.run() == []


def test_the_earlier_of_two_delays_wins(rig):
    for delay in (400, 3_600_000):
        enqueue(rig.store, keys("c", "a", 1))
        rig.finish(rig.claim()[0], delay=delay)
    assert rig.run() == []
    assert wait_for(rig.run, "the timer", timeout=5) == ["a0"]


@pytest.mark.parametrize("loss", ["flush", "restart from a snapshot"])
def test_after_a_loss_leases_are_void_views_unknown_and_claims_wait(sandbox, loss):
    redis = sandbox.redis(prepared=False)
    rig = Rig(redis.url)
    rig.list(rig.things, changes(THINGS, a=(1,)), "1")
    [claim] = rig.claim()
    if loss == "flush":
        redis.client.flushall()
    else:
        redis.client.save()
        redis.stop()
        redis.start()
        rig.store.topology.close()
    with pytest.raises(Fenced):
        rig.announce(claim, "watch\nobject")
    with pytest.raises(Fenced):
        rig.things.ingest({}, "2")
    assert read_bodies(rig.store, scoped("c", THINGS.name), "a") is None
    enqueue(rig.store, keys("c", "b", 1))
    exchange = rig.queue.exchange(shards=[0], room=9)
    assert exchange.claims == []
    assert LEASE - 2 < exchange.wait <= LEASE


@pytest.mark.parametrize("loss", ["flush", "outage"])
def test_a_running_pass_keeps_others_off_its_key_across_a_loss(rig, loss):
    enqueue(rig.store, keys("c", "a", 1))
    [claim] = rig.claim()
    if loss == "flush":
        rig.store.client.flushall()
        rig.writers(rig.leases)
    else:
        rig.store.client.zadd(f"{PREFIX}leases", {claim.key.stored: 1})
        rig.store.client.hset(f"{PREFIX}meta", "alive_at", 1)
    enqueue(rig.store, [claim.key])
    assert rig.claim() == []
    rig.queue.exchange(renew=[claim])
    rig.store.client.hset(f"{PREFIX}meta", "claims_from", 0)
    assert rig.claim() == []
    rig.finish(claim)
    assert rig.run() == ["a0"]


def test_what_a_pass_learnt_outside_survives_a_flush_that_it_ran_through(rig):
    enqueue(rig.store, keys("c", "a", 1))
    [claim] = rig.claim()
    rig.store.client.flushall()
    rig.writers(rig.leases)
    rig.queue.exchange(renew=[claim])
    outcome = claim.hand_back()._replace(went_outside=True, state=StoredState("shape", b"bought"))
    rig.queue.exchange(outcomes=[outcome])
    rig.store.client.hset(f"{PREFIX}meta", "claims_from", 0)
    assert [(each.state, each.after_stale_pass) for each in rig.claim()] == [(b"bought", 1)]


@pytest.mark.parametrize(
    ("later", "restored"), [(None, True), (("shape", b"saved"), False), (("shape", b""), False)]
)
def test_a_worker_puts_back_a_precious_record_unless_it_was_replaced(rig, later, restored):
    holder = WorkQueue(rig.store, [], {})
    for queue, record in ((holder, ("shape", b"bought")), (rig.queue, later)):
        enqueue(rig.store, keys("c", "a", 1))
        [claim] = rig.claim()
        outcome = claim.hand_back()._replace(delay_ms=None, state=record)
        queue.exchange(outcomes=[outcome._replace(state_is_precious=queue is holder)])
    holder.exchange(check_copies=True)
    rig.store.client.flushall()
    rig.writers(rig.leases)
    holder.exchange(check_copies=True)
    rig.store.client.hset(f"{PREFIX}meta", "claims_from", 0)
    found = [(each.state, each.after_stale_pass) for each in rig.claim()]
    assert found == [(b"bought", 1)] * restored


def test_the_next_pass_hears_of_one_that_went_outside_without_its_lease(rig):
    enqueue(rig.store, keys("c", "a", 1))
    [stale] = rig.claim()
    rig.store.client.zadd(f"{PREFIX}leases", {stale.key.stored: 1})
    [successor] = rig.claim()
    rig.queue.exchange(outcomes=[stale.hand_back()._replace(went_outside=True)])
    rig.finish(successor)
    [told] = rig.claim()
    rig.finish(told, delay=0)
    assert [each.after_stale_pass for each in (successor, told, *rig.claim())] == [0, 1, 0]


def test_a_name_that_points_at_another_cluster_starts_from_nothing(rig):
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "2")
    with pytest.raises(Fenced):
        rig.things.open("another uid")
    assert read_bodies(rig.store, scoped("c", PARTS.name), "a") is None
    with pytest.raises(Fenced):
        rig.parts.ingest(changes(PARTS, p=(2, "a")), "3")
    wait_for(lambda: rig.leases.renew() is not None and not rig.leases.is_purging, "the purge")
    assert rig.store.client.keys(f"{PREFIX}[eo][nb][tj]*") == rig.run() == []
    token = rig.leases.renew()[rig.watches[0]]
    assert CacheWriter(rig.store, "c", [THINGS], token).open("another uid") is False


def test_a_watch_that_nobody_wants_any_more_is_removed(rig):
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "2")
    rig.run()
    rig.store.client.zadd(f"{PREFIX}wanted", {rig.watches[1]: 1})
    successor = rig.producer(THINGS)
    for _ in range(3):
        successor.renew()
    assert read_bodies(rig.store, scoped("c", PARTS.name), "a") is None
    assert rig.store.client.keys("*Part*") == []


@pytest.mark.parametrize("label", ["thing", "another"], ids=["same watch", "another watch"])
def test_in_an_upgrade_old_workers_neither_read_frozen_views_nor_swallow_keys(rig, label):
    class WiderPart(Part):
        extra: int = 0

    wider = Controller("things", Thing, watches={WiderPart: by_label(label)}).views[WiderPart]
    rig.leases.leave()
    upgraded = rig.producer(THINGS, wider)

    def old_view_is_gone():
        token = upgraded.renew()[scoped("c", str(wider.source))]
        CacheWriter(rig.store, "c", [wider], token).open("uid")
        return read_bodies(rig.store, scoped("c", PARTS.name), "a") is None

    wait_for(old_view_is_gone, "the old view to be retired")
    enqueue(rig.store, keys("c", "a", 1))
    assert rig.run() == []
    rig.queue = WorkQueue(rig.store, "c", {"things": [THINGS.name, wider.name]})
    assert rig.run() == ["a0"]
