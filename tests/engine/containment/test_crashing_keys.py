"""A key that kills its worker is found, named and paused, and no other key is."""

import pytest

from kubeshard.store.inspection.overview import overview
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.commands import say, status
from tests.support.installation import WIDGETS, logged, metric
from tests.support.redis_keys import FLEET, PREFIX


class Supervised:
    """Workers that are started again when they die, as a kubelet would."""

    def __init__(self, site, count):
        self.site = site
        self.producer, *self.everyone = site.start_all(WIDGETS, workers=count)
        self._count = count

    @property
    def deaths(self):
        return sum(not each.running for each in self.everyone)

    def until(self, condition, what):
        def check():
            if len(self.everyone) - self.deaths < self._count:
                self.everyone.append(self.site.launch("worker", WIDGETS, ready=False))
            return condition()

        return wait_for(check, what, 60)

    def blamed(self):
        return [each.name.partition("/")[2] for each in overview(self.site.store).blamed_keys]

    def announcements(self):
        return [each for worker in self.everyone for each in logged(worker, "kills its worker")]

    def comes_to_rest(self, *, deaths):
        """The dead are known to be so, the requeue that this causes is over, and the rest live."""
        self.until(lambda: len(self.announcements()) == deaths - 1, "the blame")
        members = f"{FLEET}members"
        self.until(lambda: self.site.client.hlen(members) == self._count, "the dead to be found")
        self.until(self.site.is_idle, "the queue to empty")
        assert self.deaths == deaths

    def expire_leases(self):
        """Spares the test the wait for a dead worker's lease."""
        for name in ("leases", "workers"):
            for member in self.site.client.zrange(f"{PREFIX}{name}", 0, -1):
                self.site.client.zadd(f"{PREFIX}{name}", {member: 1}, xx=True)


@pytest.fixture
def gate(tmp_path):
    (path := tmp_path / "gate").touch()
    return path


@pytest.fixture
def fault(tmp_path):
    (path := tmp_path / "fault").touch()
    return path


def test_a_key_that_segfaults_is_blamed_alone_and_tried_again_only_for_a_reason(
    site, ns, gate, fault
):
    workers, key = Supervised(site, 1), f"{ns.name}/killer"
    for name in "abc":
        ns.widget(name, value=1, blockedBy=str(gate))
    wait_for(lambda: len(logged(workers.everyone[0], "^pass$")) == 3, "the bystanders to run")
    ns.widget("killer", value=1, crashesWhile=str(fault))
    wait_for(lambda: workers.deaths, "the first death")
    gate.unlink()
    workers.comes_to_rest(deaths=2)
    assert workers.blamed() == ["killer"]
    assert [each["key"] for each in workers.announcements()] == [key]
    assert [ns.status("widgets", name) for name in "abc"] == [{"value": 1}] * 3
    assert f"widget {key} in main kills its workers." in status(site)["problems"]
    report = status(site)
    assert report["blamed_keys"][0]["failures"] == 1
    assert [(each["state"], each["keys"]) for each in report["causes"]] == [("blamed", 1)]
    with pytest.raises(AssertionError, match="killer: It kills its worker"):
        site.settle(timeout=0.1)
    assert "as it kills its workers" in say(site, "explain", "widget", key)
    assert metric(workers.producer, "kubeshard_blamed_key", key=key) == 1

    ns.set_status("widgets", "killer", count=7)  # which is no edit
    ns.widget("later", value=1)
    ns.expect_widget("later", value=1)
    workers.comes_to_rest(deaths=2)

    ns.patch("widgets", "killer", spec={"value": 2})
    wait_for(lambda: workers.deaths == 3, "the edit to be tried")
    workers.expire_leases()
    workers.comes_to_rest(deaths=3)
    assert "paused for 300 s" in workers.announcements()[-1]["event"]

    fault.unlink()
    say(site, "requeue", "widget")
    ns.expect_widget("killer", value=2, count=7)
    wait_for(lambda: status(site)["ok"], "all to be well")
    assert not site.client.exists(f"{PREFIX}suspects", f"{PREFIX}blamed")


def test_slow_bystanders_of_a_second_death_are_not_blamed_and_a_deploy_tries_the_key(
    site, ns, gate, fault, tmp_path
):
    workers = Supervised(site, 1)

    def dies_once_started(count):
        (fuse := tmp_path / "fuse").touch()
        worker = workers.until(lambda: workers.everyone[-1].running and workers.everyone[-1], "it")
        wait_for(lambda: len(logged(worker, "^pass$")) >= count, "the passes to start")
        fuse.unlink()
        wait_for(lambda: not worker.running, "its death")
        fuse.touch()
        workers.expire_leases()

    (tmp_path / "fuse").touch()
    ns.widget("killer", value=1, blockedBy=str(tmp_path / "fuse"), crashesWhile=str(fault))
    ns.widget("slow", value=1, blockedBy=str(gate))
    dies_once_started(2)
    dies_once_started(2)
    gate.unlink()
    dies_once_started(1)
    workers.until(workers.announcements, "the blame")
    ns.expect_widget("slow", value=1)
    assert (workers.blamed(), workers.deaths) == (["killer"], 3)

    fault.unlink()
    (tmp_path / "fuse").unlink()
    workers.until(site.is_idle, "the queue to empty")
    old = workers.everyone[-1]
    site.launch("worker", WIDGETS)
    site.stop(old)
    ns.expect_widget("killer", value=1)


def test_a_key_that_holds_the_gil_is_blamed_even_by_a_lone_worker(site, ns):
    workers = Supervised(site, 1)
    ns.widget("hog", holdsGilFor=6)
    workers.until(workers.announcements, "the blame")
    assert (workers.blamed(), workers.deaths) == (["hog"], 0)
    ns.delete("widgets", "hog")
    wait_for(lambda: status(site)["ok"], "all to be well")
