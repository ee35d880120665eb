"""The daemons' scripts, driven directly on a real Redis."""

import itertools

import pytest

from kubeshard import Key
from kubeshard.errors import Fenced
from kubeshard.key import scoped
from kubeshard.store import keys
from kubeshard.store.daemons import leases
from kubeshard.store.daemons.messages import RELEASED, Beat, Report
from kubeshard.store.inspection.daemons import daemon_problems, daemons_in
from kubeshard.store.workqueue.during_pass import Intent
from tests.store.test_store import PARTS, THINGS, changes
from tests.store.test_store import rig as rig

SUBQUEUE = scoped("c", "things")
_tokens = itertools.count(999_999_999_000)


class Worker:
    def __init__(self, rig):
        self.rig, self.token = rig, next(_tokens)
        self.number = self.answered = 0
        self.bodies, self.reports, self.is_leaving = {}, [], False

    def send(self, number):
        beat = Beat(SUBQUEUE, self.token, number, self.answered, self.is_leaving, self.reports)
        views, reach = {"things": [THINGS.name, PARTS.name]}, self.rig.queue.reach
        return leases.heartbeat(self.rig.store, str(self.token), [beat], reach, views)[0]

    def beat(self):
        """Releases what it is told to, and calls until nothing more is to be done."""
        while True:
            self.number += 1
            reply, self.answered = self.send(self.number), self.number
            self.bodies |= dict(reply.news)
            dropped = [name for name, body in self.bodies.items() if not body]
            dropped += list(self.bodies)[reply.keep :] if reply.keep is not None else []
            self.reports = [Report(name, RELEASED) for name in dropped]
            self.bodies = {n: body for n, body in self.bodies.items() if n not in dropped}
            if reply.wait_ms != 0 and not dropped:
                return reply

    def check(self, name):
        leases.before_acting(self.rig.store, Key("c", "things", name), self.token, Intent())


def add(rig, names, version="2"):
    rig.things.ingest(changes(THINGS, **dict.fromkeys(names, (1,))), version)


def settle(*workers):
    for worker in workers * 3:
        worker.beat()
    return [len(worker.bodies) for worker in workers]


def test_more_objects_than_one_script_takes_are_spread_without_overlap(rig):
    names = {f"n{n}" for n in range(1500)}
    add(rig, list(names)[:1000])  # before any worker follows the view
    first, second, third = (Worker(rig) for _ in range(3))
    assert settle(first) == [1000]
    add(rig, list(names)[1000:], "3")
    assert settle(first, second, third) == [500] * 3
    assert {*first.bodies, *second.bodies, *third.bodies} == names


def test_a_reply_that_is_lost_is_sent_again(rig):
    add(rig, "ab")
    worker = Worker(rig)
    assert len(worker.send(1).news + worker.send(2).news) == 2
    worker.number = 2
    assert settle(worker) == [2]
    add(rig, "c", "3")
    worker.send(2)  # a heartbeat that was held up on its way must not take the news
    assert settle(worker) == [3]


def test_a_worker_that_leaves_also_releases_daemons_that_it_had_not_heard_of(rig):
    add(rig, "a")
    leaving, other = Worker(rig), Worker(rig)
    settle(leaving)
    add(rig, "b", "3")
    leaving.number += 1
    assert len(leaving.send(leaving.number).news) == 1  # this reply is lost
    leaving.is_leaving = True
    assert leaving.beat().is_lost
    assert settle(other) == [2]


def test_only_the_holder_may_write(rig):
    add(rig, "ab")
    first, second = Worker(rig), Worker(rig)
    settle(first)
    assert settle(first, second) == [1, 1]
    [moved] = second.bodies
    second.check(moved)
    with pytest.raises(Fenced):
        first.check(moved)


def test_a_listing_moves_nothing_and_then_shows_what_has_gone(rig):
    add(rig, "ab")
    worker = Worker(rig)
    settle(worker)
    rig.things.begin_listing()
    rig.things.ingest(changes(THINGS, a=(1,)))
    assert settle(worker) == [2]
    rig.things.finish_listing("9")
    settle(worker)
    assert list(worker.bodies) == ["a"]
    assert rig.store.command("ZRANGE", rig.store.key(keys.DAEMONS, SUBQUEUE), 0, -1) == [b"a"]


def test_a_deletion_is_found_although_the_cache_was_not_noting_changes(rig):
    add(rig, "ab")
    worker = Worker(rig)
    settle(worker)
    rig.store.command("DEL", rig.store.key(keys.READERS))
    rig.things.ingest(changes(THINGS, b=None), "3")
    assert settle(worker) == [1]


def test_status_says_when_no_worker_is_left_unless_a_deploy_has_removed_the_daemon(rig):
    add(rig, "ab")
    settle(Worker(rig))
    assert list(daemon_problems(daemons_in(rig.store, ["things"]))) == []
    rig.store.command("DEL", rig.store.key(keys.DAEMON_HOLDERS, SUBQUEUE))
    [problem] = daemon_problems(daemons_in(rig.store, []))
    assert problem == "No worker runs the daemons of things in c."
    assert daemons_in(rig.store, ["things"]) == []
