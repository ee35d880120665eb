"""A new scope's listing and the events of its watch, in the orders that could go wrong."""

import threading

import pytest

from kubeshard.store import keys
from kubeshard.store.scopes.reading import ScopeReader
from kubeshard_cli.sandbox.waiting import wait_for


def add(ns, name, value, **labels):
    ns.create("configmaps", name, {"labels": labels}, data={"v": value})


@pytest.fixture
def reads(rig):
    """What the key `new` has read, beside a watch that another scope has started."""
    add(rig.ns, "marker", "1")
    rig.choose("old", rig.scope(names=("marker",)))
    rig.run_until(lambda: rig.seen["old"], "the first scope")
    found = []
    rig.on_read = lambda key, _, read: key == "new" and read is not None and found.append(read)
    return found


def catch_up(rig):
    """Lets the events through one at a time, and runs the passes between them."""
    rig.ns.patch("configmaps", "marker", data={"v": "2"})

    def has_caught_up():
        rig.allow(1)
        return rig.seen["old"] == {"marker": "2"} and rig.seen["new"] is not None

    rig.run_until(has_caught_up, "the last event")


@pytest.mark.parametrize("restart", [False, True])
def test_a_lagging_watch_brings_no_deleted_object_into_a_new_scope(rig, reads, restart):
    rig.allow(0)
    add(rig.ns, "a", "1", x="1")
    for value in "234":
        rig.ns.patch("configmaps", "a", data={"v": value})
    rig.ns.delete("configmaps", "a")
    rig.choose("new", rig.scope("x=1"))
    rig.run_until(lambda: reads, "the new scope")
    if restart:
        rig.restart_producer()
    catch_up(rig)
    assert reads == [{}]


def test_an_event_that_overtakes_the_listing_brings_back_no_deleted_object(rig, reads, monkeypatch):
    monkeypatch.setattr(rig.ns.server.cluster, "listings", turn := threading.Semaphore(0))
    rig.allow(0)
    add(rig.ns, "a", "1", x="1")
    rig.ns.delete("configmaps", "a")
    rig.choose("new", rig.scope("x=1"))
    rig.run_until(rig.fills, "the fill")
    rig.allow(1)
    rig.run_until(lambda: "a" in rig.cached(), "the first event")
    turn.release()
    rig.run_until(lambda: rig.has_listed() or reads, "the listing")
    catch_up(rig)
    assert reads == [{}]


def test_a_new_scope_is_unknown_until_it_shows_what_was_written_before_it(rig, reads):
    rig.allow(0)
    add(rig.ns, "a", "1", x="1")
    rig.ns.patch("configmaps", "a", data={"v": "2"})
    rig.choose("new", rig.scope("x=1"))
    rig.run_until(rig.has_listed, "the listing")
    assert reads == []
    catch_up(rig)
    assert reads == [{"a": "2"}]


def test_a_scope_that_is_read_in_pieces_is_seen_as_of_one_moment(rig, monkeypatch):
    large = "x" * 900_000
    for name in "abcd":
        add(rig.ns, name, large, x="1")
    add(rig.ns, "e", "enters", y="1")
    rig.choose("other", rig.scope("y"))
    rig.choose("key", asked := rig.scope("x"))
    rig.run_until(lambda: rig.seen["key"] and rig.seen["other"], "the scopes")
    [watch], command = rig.watches.values(), rig.store.command

    def change_after_a_piece(*words):
        reply = command(*words)
        if words[0] == "HMGET":
            monkeypatch.undo()
            rig.ns.patch("configmaps", "a", data={"v": "changes"})
            rig.ns.patch("configmaps", "b", metadata={"labels": {"x": None, "y": "1"}})
            last = rig.ns.patch("configmaps", "e", metadata={"labels": {"x": "1"}})
            version = last["metadata"]["resourceVersion"]
            wait_for(lambda: watch.state().version == version, "the events")
        return reply

    with rig.claim("key") as claim:
        monkeypatch.setattr(rig.store, "command", change_after_a_piece)
        found = rig.values(asked, ScopeReader(rig.store, claim, asked).bodies())
    assert found == {"a": "changes", "c": large, "d": large, "e": "enters"}


def test_objects_in_more_scopes_than_a_script_takes_reach_all_and_leave_nothing_behind(rig):
    names = [f"m{number}" for number in range(30)]
    for name in names:
        add(rig.ns, name, "1")
    before = set(rig.store.client.keys("*scope*") + rig.store.client.keys("*_asked*"))
    for number in range(150):
        rig.choose(f"k{number}", rig.scope(f"x!={number}"))
    everything = dict.fromkeys(names, "1")
    rig.run_until(lambda: all(each == everything for each in rig.seen.values()), "all objects")
    rig.allow(0)
    rig.ns.delete("configmaps", *names[1:])
    rig.allow(10**9)
    rig.run_until(lambda: all(each == {"m0": "1"} for each in rig.seen.values()), "the deletes")
    for key in list(rig.scopes):
        rig.choose(key, None)
    rig.run_passes()
    rig.heartbeat()
    assert rig.cached() == {"m0"}  # a scope outlasts its last subscriber for a while
    rig.expire_unused_scopes()

    def left():
        return set(rig.store.client.keys("*scope*") + rig.store.client.keys("*_asked*")) - before

    rig.run_until(lambda: left() <= {keys.SCOPES.name().encode()}, "the clean-up")
    assert rig.watches == {}
