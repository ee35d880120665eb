"""Triggers and histories in Redis: which trigger a pass gets, the bounds, and what they cost."""

import msgspec
import pytest

from kubeshard import Key
from kubeshard.key import scoped
from kubeshard.reconcile.write_log import WriteLog
from kubeshard.store import keys
from kubeshard.store.history.messages import (
    MOST_KEYS,
    MOST_PASSES,
    Details,
    NotablePass,
    Trigger,
    read_trigger,
)
from kubeshard.store.inspection.key_report import key_report
from kubeshard.store.workqueue.messages import BACKGROUND, DONE, FAILED, FRESH, Outcome
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue, requeue
from kubeshard_cli.sandbox.waiting import wait_for
from tests.store.test_store import PARTS, THINGS, Rig, changes
from tests.support.redis_keys import PREFIX

A = Key("c", "things", "a")


@pytest.fixture
def rig(sandbox):
    rig = Rig(sandbox.redis(prepared=False).url)
    rig.list(rig.things, {}, "1")
    rig.list(rig.parts, {}, "1")
    return rig


def failure(claim, error="KeyError", *, is_retry=False):
    details = msgspec.msgpack.encode(Details(Trigger("retry" if is_retry else "requeue")))
    notable = NotablePass("error", error, is_retry, details)
    return Outcome(claim.key.stored, claim.token, FAILED, FRESH, result="error", notable=notable)


def fail(rig, wanted, *arguments, **options):
    for start in range(0, len(wanted), 500):
        enqueue(rig.store, wanted[start : start + 500])
        outcomes = [failure(claim, *arguments, **options) for claim in rig.claim()]
        rig.queue.exchange(outcomes=outcomes)


def next_trigger(rig, **outcome):
    [claim] = wait_for(rig.claim, "a claim")
    done = Outcome(claim.key.stored, claim.token, DONE, FRESH, result="success", **outcome)
    rig.queue.exchange(outcomes=[done])
    return str(read_trigger(claim.trigger, claim.failures)[0])


def test_a_pass_is_told_what_has_enqueued_its_key(rig):
    rig.list(rig.things, changes(THINGS, a=(1,)), "2")
    assert next_trigger(rig, delay_ms=1) == "a listing of Thing"
    assert next_trigger(rig, resync_ms=1) == "a timer"
    assert next_trigger(rig) == "a resync"
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "3")
    assert next_trigger(rig) == "a change of Part p"
    requeue(rig.store, [scoped("c", "things")])
    assert next_trigger(rig) == "a deploy or restart"
    enqueue(rig.store, [A])
    assert next_trigger(rig) == "a requeue"
    assert rig.store.client.keys(keys.TRIGGER.name("*")) == []


def test_the_first_change_outranks_a_listing_and_later_changes_and_survives_a_hand_back(rig):
    rig.list(rig.things, changes(THINGS, a=(1,)), "2")
    rig.parts.ingest(changes(PARTS, first=(1, "a")), "3")
    rig.parts.ingest(changes(PARTS, second=(1, "a")), "4")
    for delay in (0, 1):
        [claim] = rig.claim()
        rig.queue.exchange(outcomes=[claim.hand_back(delay)])
    assert next_trigger(rig) == "a change of Part first"


def test_a_change_during_a_pass_is_the_trigger_of_the_next(rig):
    enqueue(rig.store, [A], BACKGROUND)
    [claim] = rig.claim()
    rig.parts.ingest(changes(PARTS, p=(1, "a")), "2")
    rig.finish(claim)
    assert next_trigger(rig) == "a change of Part p"
    assert rig.claim() == []


def test_a_key_keeps_its_last_passes_and_retries_that_fail_alike_share_one(rig):
    for number in range(MOST_PASSES + 2):
        fail(rig, [A], f"Error{number}")
    for error in ("Same", "Same", "Same", "Other"):
        fail(rig, [A], error, is_retry=True)
    history = [(each.error, each.times) for each in key_report(rig.store, A).history]
    assert history == [("Other", 1), ("Same", 3), ("Error6", 1), ("Error5", 1), ("Error4", 1)]


def test_a_pass_whose_worker_has_died_is_in_the_history(rig):
    enqueue(rig.store, [A])
    rig.claim()
    rig.store.client.zadd(keys.LEASES.name(), {A.stored: 1})
    assert next_trigger(rig) == "recovery from a fault"
    assert [(each.result, each.took) for each in key_report(rig.store, A).history] == [
        ("lost", None)
    ]


def test_a_controller_that_fails_everywhere_loses_its_own_oldest_histories(rig):
    client, quiet = rig.store.client, Key("c", "others", "a")
    client.sadd(keys.PRODUCED.name(), "c\tothers/Thing/1")
    controllers = {"things": [THINGS.name, PARTS.name], "others": ["others/Thing/1"]}
    rig.queue = WorkQueue(rig.store, ["c"], controllers)
    fail(rig, [quiet])
    noisy = [Key("c", "things", f"k{n}") for n in range(MOST_KEYS + 500)]
    fail(rig, noisy)
    assert len(client.keys(keys.HISTORY.name("*"))) == MOST_KEYS
    assert client.exists(keys.HISTORY.name(quiet.stored), keys.HISTORY.name(noisy[-1].stored)) == 2
    assert not client.exists(keys.HISTORY.name(noisy[0].stored))


@pytest.mark.parametrize("what", ["object", "cluster"])
def test_a_history_goes_with_its(rig, what):
    client = rig.store.client
    fail(rig, [A])
    assert client.hget(keys.META.name(), "histories") == b"1"
    enqueue(rig.store, [A])
    if what == "object":
        next_trigger(rig, object_is_gone=True)
    else:
        client.zadd(keys.SCOPES.name(), {"c": 1})
        successor = rig.producer()
        wait_for(lambda: successor.renew() is not None and not successor.is_purging, "the purge")
    assert client.keys(f"{PREFIX}history*") + client.keys(keys.TRIGGER.name("*")) == []
    assert client.hget(keys.META.name(), "histories") == b"0"


def test_a_pass_that_neither_writes_nor_fails_touches_no_history(rig):
    fail(rig, [A])
    with rig.store.client.monitor() as monitor:
        rig.things.ingest(changes(THINGS, a=(1,)), "2")
        next_trigger(rig)
        rig.store.client.echo("end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO end"))
    inside = [each for each in commands if not each.startswith("EVAL")]
    assert [each for each in inside if f"{PREFIX}history" in each] == []
    # These two take the place of a DEL of the key's echoes and a ZREM of the other priority.
    assert [each.split()[0] for each in inside if "trigger:" in each] == ["SET", "GETDEL"]
    assert not any(each.startswith(("DEL", f"ZREM {PREFIX}due:")) for each in inside)


def test_what_one_pass_leaves_is_small_however_much_it_writes():
    log = WriteLog()
    for number in range(1000):
        patch = {"data": {f"{field}" + "é" * 5000: "value" for field in range(50)}}
        log.add("updated", "ConfigMap", f"{number}{'n' * 300}", patch if number < 10 else None)
    assert len(msgspec.msgpack.encode(log.writes)) < 1000
    assert len(log.writes) + log.more_writes == 1000
    assert len(log.writes[0].fields) + log.writes[0].more_fields == 50
