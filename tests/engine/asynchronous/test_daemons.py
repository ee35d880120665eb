"""Daemons, in real workers. The tests share one installation, and the later ones break it."""

import signal
from collections import Counter
from pathlib import Path

import pytest

from kubeshard.store.inspection.overview import overview
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.commands import say
from tests.support.installation import Installation, logged, metric
from tests.support.objects import Namespace, becomes

SOURCE = Path(__file__).with_name("daemon_controller.py")


class Site(Installation):
    def __enter__(self):
        super().__enter__()
        self.locks = self.folder / "locks"
        self.locks.mkdir()
        self.variables["DAEMON_LOCKS"] = str(self.locks)
        _, *self.workers = self.run(SOURCE, workers=2)
        return self

    def running(self):
        """By the UID of its object, the process that holds each daemon's lock."""
        uids = {path.stat().st_ino: path.name for path in self.locks.iterdir()}
        held = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        inodes = {int(each[5].split(":")[2]): int(each[4]) for each in held if each[1] == "FLOCK"}
        ours = {child.process.pid for child in self.children}
        return {uids[inode]: pid for inode, pid in inodes.items() if inode in uids and pid in ours}

    def shares(self):
        return sorted(Counter(self.running().values()).values())

    def logged(self, pattern):
        return [record for child in self.children for record in logged(child, pattern)]

    def daemons(self):
        return overview(self.store).daemons[0]


@pytest.fixture(scope="module")
def site(cluster):
    with Site(cluster) as installation:
        yield installation


@pytest.fixture
def ns(site):
    with Namespace(site.server) as namespace:
        yield namespace
    becomes(site.running, {})
    assert site.logged("^second daemon$") == []


def uid(obj):
    return obj["metadata"]["uid"]


def test_a_daemon_follows_its_object_and_goes_with_it(site, ns):
    first = ns.widget("a", value=1, do="follow")
    ns.expect_widget("a", value=1)
    ns.patch("widgets", "a", spec={"value": 2})
    ns.expect_widget("a", value=2)
    assert "Its daemon is running on" in say(site, "explain", "guard", f"{ns.name}/a")
    assert list(site.running()) == [uid(first)]

    ns.delete("widgets", "a")
    namesake = ns.widget("a")
    becomes(lambda: list(site.running()), [uid(namesake)])

    ns.patch("widgets", "a", metadata={"labels": {"retired": "yes"}})
    becomes(site.running, {})
    ns.patch("widgets", "a", metadata={"labels": None})
    becomes(lambda: list(site.running()), [uid(namesake)])

    ns.patch("widgets", "a", metadata={"finalizers": ["test.kubeshard.dev/other"]})
    ns.delete("widgets", "a")
    becomes(site.running, {})
    ns.patch("widgets", "a", metadata={"finalizers": None})


def test_a_write_is_compared_with_the_latest_version_and_not_with_the_one_given(ns):
    ns.widget("a", do="end")
    ns.set_status("widgets", "a", note="up")
    ns.patch("widgets", "a", spec={"do": "flip"})
    ns.expect_widget("a", note="up", value=0)


def test_a_daemon_and_its_keys_passes_do_not_hold_each_other_up(site, ns, tmp_path):
    ns.widget("busy", value=7, do="beat")
    becomes(lambda: ns.status("widgets", "busy").get("reconciled"), 7)
    ns.delete("widgets", "busy")

    (gate := tmp_path / "gate").touch()
    hung = ns.widget("hung", do="hang the pass", gate=str(gate))
    becomes(lambda: list(site.running()), [uid(hung)])
    wait_for(lambda: overview(site.store).running, "the pass")
    ns.delete("widgets", "hung")
    becomes(site.running, {})
    gate.unlink()


def test_failures_are_retried_and_shown(site, ns):
    ns.widget("a", value=1, do="fail")
    ns.widget("b", do="forget")
    ns.widget("c", do="end")
    ns.widget("d", value="no number")

    def starts(name):
        return [r for r in site.logged("^daemon started$") if r["key"] == f"{ns.name}/{name}"]

    wait_for(lambda: len(starts("a")) >= 3, "two restarts")
    becomes(lambda: (site.daemons().failing, site.daemons().ended), (3, 1))
    status = say(site, "status")
    assert "Daemons of guard in main that are failing: 3." in status
    assert "RuntimeError: told to fail" in status
    assert "was not awaited" in status
    assert "does not fit the view" in say(site, "explain", "guard", f"{ns.name}/d")
    assert sum(metric(each, "kubeshard_daemon_failures_total") for each in site.workers) >= 3

    for name in "acd":
        ns.patch("widgets", name, spec={"do": "follow", "value": 5})
    for name in "acd":
        ns.expect_widget(name, value=5)


def test_daemons_stay_even_as_workers_join_die_and_stop(site, ns):
    for n in range(30):
        ns.widget(f"w{n}", do="say goodbye")
    becomes(site.shares, [15, 15])
    joined = site.launch("worker", SOURCE)
    becomes(site.shares, [10, 10, 10])
    goodbyes = sum(each.get("status", {}).get("beats", 0) for each in ns.items("widgets"))
    assert goodbyes >= 10  # a daemon that is moved keeps its lease while it cleans up
    site.workers.pop().kill()
    becomes(site.shares, [15, 15])
    site.stop(joined)
    becomes(site.shares, [30])
    becomes(lambda: list(site.daemons().workers.values()), [30])


def test_a_pause_stops_daemons_until_it_ends(site, ns):
    ns.widget("a")
    becomes(site.shares, [1])
    say(site, "pause", "guard")
    becomes(site.shares, [])
    say(site, "resume", "guard")
    becomes(site.shares, [1])


def test_a_flush_cancels_daemons_and_refuses_their_writes(site, ns):
    ns.widget("a", do="say goodbye")
    ns.expect_widget("a", note="hello")
    site.client.flushall()
    wait_for(lambda: site.logged("^goodbye refused: the daemon's lease"), "the refusal")
    becomes(site.shares, [1])


def test_daemons_are_cancelled_while_redis_is_silent(site, ns):
    ns.widget("a")
    becomes(site.shares, [1])
    site.redis_server.child.process.send_signal(signal.SIGSTOP)
    try:
        becomes(site.shares, [])
    finally:
        site.redis_server.child.process.send_signal(signal.SIGCONT)
    becomes(site.shares, [1])
