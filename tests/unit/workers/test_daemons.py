"""A worker's daemons, over a cluster in memory. Each test plays the part of the heartbeat."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec

from kubeshard import Controller, Fields, Resource, field
from kubeshard.api.resource import decode_head
from kubeshard.kube.traffic import PASS_TIMEOUT
from kubeshard.store.daemons.messages import ENDED, FAILING, RELEASED, BeatReply, News
from kubeshard.testing import FakeContext
from kubeshard_workers.daemons.daemon import Shared
from kubeshard_workers.daemons.held import HeldDaemons


class Spec(Fields):
    colour: str = ""


class Status(Fields):
    state: str = ""


class Lamp(Resource, api="daemons.test/v1"):
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)


class ConfigMap(Resource, api="v1"):
    data: dict[str, str] = field(default_factory=dict)


class Rig:
    def __init__(self, daemon):
        self.controller = Controller("lamp", Lamp, owns=[ConfigMap], timeout=77)
        self.controller.daemon(daemon)
        self.fake = FakeContext("shop/a", controller=self.controller)
        self.lamp = self.fake.add(Lamp, {"metadata": {"name": "a"}, "status": {"state": "off"}})
        self.reports = asyncio.Queue()
        shared = Shared(self.controller, ThreadPoolExecutor(), self.reports.put_nowait)
        self.held = HeldDaemons(self.fake.key.cluster, shared, self.fake._pass.dependencies)
        self.held.valid_until = 1e12

    def news(self, version, **spec):
        metadata = {"name": "a", "namespace": "shop", "uid": self.lamp.metadata.uid}
        lamp = {"metadata": metadata | {"resourceVersion": str(version)}, "spec": spec}
        raw = msgspec.Raw(msgspec.json.encode(lamp))
        return News("shop/a", self.controller.own_view.entry(decode_head(raw), raw).body)

    def tell(self, *news, keep=None):
        self.held.apply(BeatReply(False, list(news), keep, None), 1, [])

    async def next_report(self):
        return (await asyncio.wait_for(self.reports.get(), 30))[:2]


def test_a_write_that_was_cancelled_on_its_way_does_not_undo_the_clean_up():
    async def shine(lamp, ctx):
        try:
            await ctx.patch_status(lamp, state="on")
        finally:
            await ctx.patch_status(lamp, state="off")

    async def run():
        rig, is_sending, may_land = Rig(shine), threading.Event(), threading.Event()
        rig.fake._memory.before_acting = lambda *_: (is_sending.set(), may_land.wait(30))
        rig.tell(rig.news(1))
        await asyncio.to_thread(is_sending.wait, 30)
        rig.tell(keep=0)
        await asyncio.sleep(0.1)  # a clean-up that did not wait would find nothing to change
        assert rig.reports.empty()
        may_land.set()
        assert await rig.next_report() == ("shop/a", RELEASED)
        assert rig.fake.fetch(Lamp, "shop/a").status.state == "off"

    asyncio.run(run())


def test_a_patch_of_an_owned_object_is_not_skipped_for_an_old_version():
    async def flicker(lamp, ctx):
        settings = await ctx.one(ConfigMap)
        await ctx.patch(settings, data={"power": "on"})
        await ctx.patch(settings, data={"power": "off"})

    async def run():
        rig = Rig(flicker)
        rig.fake.add(ConfigMap, {"metadata": {"name": "a"}, "data": {"power": "off"}})
        rig.tell(rig.news(1))
        assert await rig.next_report() == ("shop/a", ENDED)
        assert rig.fake.fetch(ConfigMap, "shop/a").data == {"power": "off"}

    asyncio.run(run())


def test_a_change_arrives_after_a_restore_of_etcd_has_set_the_versions_back():
    has_written = asyncio.Event()

    async def follow(lamp, ctx):
        await ctx.patch_status(lamp, state="on")
        has_written.set()
        assert (await ctx.changed(lamp)).spec.colour == "red"

    async def run():
        rig = Rig(follow)
        rig.tell(rig.news(2))
        await has_written.wait()
        rig.tell(rig.news(3))
        rig.tell(rig.news(1, colour="red"))
        assert await rig.next_report() == ("shop/a", ENDED)

    asyncio.run(run())


def test_an_object_that_cannot_be_read_keeps_no_other_daemon_from_starting():
    async def end(lamp, ctx):
        pass

    async def run():
        rig = Rig(end)
        rig.tell(News("shop/odd", msgspec.msgpack.encode(7)), rig.news(1))
        assert await rig.next_report() == ("shop/odd", FAILING)
        assert await rig.next_report() == ("shop/a", ENDED)

    asyncio.run(run())


def test_a_daemons_reads_have_the_time_limit_of_its_controller():
    limits = []

    async def read(lamp, ctx):
        await ctx.now()

    async def run():
        rig = Rig(read)
        rig.fake._memory.now = lambda: limits.append(PASS_TIMEOUT.get(None))
        rig.tell(rig.news(1))
        assert await rig.next_report() == ("shop/a", ENDED)

    asyncio.run(run())
    assert limits == [77]
