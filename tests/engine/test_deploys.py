"""New code reaches every existing object, with no listing."""

import subprocess
from collections import Counter

import msgspec
import pytest

from kubeshard.store.connection import Store
from kubeshard.store.fleet.reports import Coverage, Serving, WorkerDetails
from kubeshard_cli.children import KUBESHARD
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_workers.membership import Membership
from tests.support.installation import logged
from tests.support.objects import becomes
from tests.support.redis_keys import FLEET, PREFIX
from tests.support.servers import Audit

SOURCE = """
import os
from kubeshard import *

class Spec(Fields):
    how: str = ""

class Status(Fields):
    version: str = ""

class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec
    status: Status = field(default_factory=Status)

class Pod(Resource, api="v1"):
    pass

VERSION = os.environ["VERSION"]
widgets = Controller("widget", Widget, resync=float(os.environ.get("RESYNC", 0)) or None)

@widgets.reconcile
def stamp(widget, ctx):
    ctx.log.info("pass")
    if VERSION == "old" and widget.spec.how == "terminal":
        raise TerminalError("a bug")
    if VERSION == "old" and widget.spec.how == "failing":
        raise RuntimeError("a bug")
    ctx.patch_status(widget, version=VERSION)

class Seen(Fields):
    version: str

groups = Controller("group", Widget, watches={Pod: by_label("group")}, record=Seen)

@groups.reconcile_key
def count(key, ctx):
    if ctx.related(Pod):
        ctx.log.info("pods", version=VERSION, checks_again=ctx.after_stray)
        if key.name.endswith("/remembered"):
            ctx.put(Seen(version=VERSION))
"""
NAMES = ["terminal", "failing", *(f"plain-{index}" for index in range(20))]


class Rollout:
    def __init__(self, site, ns, path):
        self.site, self.ns, self.path = site, ns, path
        path.write_text(SOURCE)

    def start(self, version, role="worker", **settings):
        self.site.variables["VERSION"] = version
        child = self.site.launch(role, self.path, **settings)
        if role == "worker":
            members, pid = f"{FLEET}members", b"-%d-" % child.process.pid
            wait_for(lambda: pid in b"".join(self.site.client.hkeys(members)), "it to register")
        return child

    def versions(self):
        widgets = self.ns.items("widgets")
        return Counter(each.get("status", {}).get("version") for each in widgets)

    def fill(self):
        for name in NAMES:
            self.ns.widget(name, how=name)
        becomes(self.versions, {"old": 20, None: 2})
        # As after hours of failing, when the next try is a quarter of an hour away.
        key, client = f"main\twidget\t{self.ns.name}/failing", self.site.client
        wait_for(lambda: client.hget(f"{PREFIX}failures", key), "a failure")
        client.hset(f"{PREFIX}failures", key, 30)
        soon = 1000 * (client.time()[0] + 600)
        wait_for(
            lambda: (client.zscore(f"{PREFIX}timers", f"retry\t{key}") or 0) > soon, "its backoff"
        )
        self.site.wait_until_idle()

    def requeue(self, *arguments):
        command = [*KUBESHARD, "requeue", *arguments, "--redis-url", self.site.redis_server.url]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr


@pytest.fixture
def rollout(site, ns, tmp_path):
    rollout = Rollout(site, ns, tmp_path / "versioned.py")
    rollout.start("old", "producer")
    return rollout


def passes(*workers):
    return Counter(record["key"] for worker in workers for record in logged(worker, "^pass$"))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["oldest first", "oldest last"])
def test_a_rolling_restart_with_another_variable_reaches_every_object(site, rollout, order):
    old = [rollout.start("old"), rollout.start("old")]
    rollout.fill()
    audit = Audit(site.server)
    for index in order:
        rollout.start("new")
        site.stop(old[index])
    becomes(rollout.versions, {"new": 22})
    assert audit.listings() == []


def test_a_killed_worker_is_replaced_in_the_same_way(site, ns, rollout):
    old = rollout.start("old")
    for group in ("forgotten", "remembered"):  # keys that have no object of their own
        ns.pod(group, metadata={"labels": {"group": group}})
    rollout.fill()
    old.kill()
    site.variables["VERSION"] = "new"
    new = site.launch("worker", rollout.path)
    becomes(rollout.versions, {"new": 22})
    becomes(
        lambda: {each["key"].split("/")[1]: each["checks_again"] for each in logged(new, "^pods$")},
        {"forgotten": False, "remembered": True},
    )


def test_adding_or_removing_a_newer_worker_runs_no_key(site, ns, rollout):
    oldest = rollout.start("old")
    rollout.fill()
    before = passes(oldest)
    stopped, killed = rollout.start("new"), rollout.start("new")
    site.stop(stopped)
    killed.kill()
    becomes(lambda: site.client.hlen(f"{FLEET}members"), 1)
    site.wait_until_idle()
    assert passes(oldest, stopped, killed) == before


def test_an_older_worker_of_other_shards_does_not_hide_a_deploy(site, rollout):
    rollout.start("old", shards="0")
    old = rollout.start("old")
    rollout.fill()
    rollout.start("new")
    site.stop(old)
    wait_for(lambda: rollout.versions()["new"] > 10, "the keys of the other shards")


def test_a_resync_goes_on_after_a_terminal_error(site, ns, rollout):
    site.variables["RESYNC"] = "0.2"
    worker = rollout.start("old")
    ns.widget("w", how="terminal")
    wait_for(lambda: passes(worker).total() > 3, "resyncs")
    assert len(logged(worker, "reconcile refused")) == 1


def test_requeue_runs_all_keys_of_a_controller_or_one(site, ns, rollout):
    worker = rollout.start("old")
    rollout.fill()
    before, name = passes(worker), f"{ns.name}/plain-3"
    assert rollout.requeue("widget", name) == (0, f"Requeued widget {name} in main.\n")
    site.wait_until_idle()
    assert passes(worker) - before == {name: 1}
    before = passes(worker)
    said = "Requeued every key of widget in main (about 22).\n"
    assert rollout.requeue("widget", "--cluster", "ma*") == (0, said)
    wait_for(lambda: (passes(worker) - before)[f"{ns.name}/failing"] > 3, "a fresh backoff")
    site.wait_until_idle()
    again = passes(worker) - before
    assert {again[f"{ns.name}/{name}"] for name in NAMES if name != "failing"} == {1}
    for arguments, error in [
        (["typo"], "no producer has the controller typo"),
        (["widget", "no/such"], "widget knows no no/such"),
        (["widget", "--cluster", "other"], "no producer watches other"),
    ]:
        code, output = rollout.requeue(*arguments)
        assert (code, error in output) == (1, True)


def test_an_older_worker_that_has_just_crashed_does_not_hide_a_deploy(sandbox):
    store = Store(sandbox.redis().url, 16)
    client, key = store.client, "c\tthings\tkiller"
    details = WorkerDetails(Coverage("fleet", [0], ["things"], []), Serving([], 0, [], [], 16, []))
    client.zadd(f"{PREFIX}scopes", {"c\tthings": 1})
    client.zadd(f"{PREFIX}blamed", {key: (for_ever := 2e12)})
    client.hset(f"{PREFIX}suspects", key, msgspec.msgpack.encode({"losses": 2}))
    crashed, old, new = (Membership(store, name) for name in ("crashed", "old", "new"))
    for worker in (crashed, old, new):
        worker.renew(details)
    old.leave(details)
    client.zadd(f"{FLEET}workers", {"crashed": 1})
    new.renew(details)
    assert client.zscore(f"{PREFIX}blamed", key) < for_ever
    assert client.hkeys(f"{FLEET}members") == [b"new"]
