"""Many distinct scopes of `ctx.watch` on one kind, beside a single scope."""

import re
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import contenders
from benchmarks.shapes import LONGEST_SCRIPT
from benchmarks.world import in_parallel
from kubeshard.store import keys
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.objects import WIDGET_CRD, Namespace

CONTROLLER = Path(__file__).with_name("scope_controller.py")
NAMESPACES, OVERLAP, DATA_BYTES = 50, 10, 2000
EVENTS, EVENTS_A_SECOND = 200, 50
PASSES = "controller_runtime_reconcile_total"


class Maps:
    """ConfigMaps that each have a name and a label of their own, and Widgets that choose them."""

    def __init__(self, world):
        self.world, self.count = world, 0
        world.server.install_crds(WIDGET_CRD)
        self._spaces = [Namespace(world.server, f"team-{n}") for n in range(NAMESPACES)]
        self._others = _open_watches(world)

    def grow_to(self, count):
        def add(number):
            labels = {"app": "shop", "n": str(number)}
            data = {"settings": "x" * DATA_BYTES}
            self._space(number).create("configmaps", f"m{number}", {"labels": labels}, data=data)

        in_parallel(add, range(self.count, count))
        self.count = count

    def by_name(self, number):
        return {"namespaces": self._space(number).name, "names": f"m{number}"}

    def by_selector(self, number):
        return {"selector": f"app=shop,n={number}"}

    def overlapping(self, number):
        values = ",".join(str((number + step) % self.count) for step in range(OVERLAP))
        return {"selector": f"app=shop,n in ({values})"}

    def watches(self):
        return _open_watches(self.world) - self._others

    @contextmanager
    def chosen(self, scopes):
        """Runs the controller with a Widget for each scope, once all of them have been read."""
        home = self._spaces[0]
        in_parallel(lambda n: home.widget(f"w{n}", watch=scopes[n]), range(len(scopes)))
        with contenders.kubeshard(self.world, CONTROLLER) as running:

            def has_read_all():
                time.sleep(0.05)  # it shares the cores with what it measures
                return _succeeded(running) >= len(scopes)

            wait_for(has_read_all, "every scope", 120)
            running.seconds = time.perf_counter() - running.started_at
            running.wait_until_idle()
            yield running
        self.world.call("DELETE", home.path("widgets"))

    def cpu_of_an_event(self, running):
        """In milliseconds. Each event changes one object, and wakes one key."""
        passes, before = running.metric(PASSES), running.cpu_seconds()
        for _ in range(EVENTS):
            self._space(0).patch("configmaps", "m0", data={"time": str(time.time())})
            time.sleep(1 / EVENTS_A_SECOND)
        spent = running.cpu_seconds() - before
        assert running.metric(PASSES) - passes > 0.9 * EVENTS
        return 1000 * spent / EVENTS

    def _space(self, number):
        return self._spaces[number % NAMESPACES]


def _succeeded(running):
    return contenders.metric(running.children[1], PASSES, result="success")


def _open_watches(world):
    """Of ConfigMaps, as the API server counts them."""
    text = world.server.cluster.get("/metrics").decode()
    gauge = r'^apiserver_longrunning_requests{.*resource="configmaps".*verb="WATCH".*} (\d+)'
    return sum(map(int, re.findall(gauge, text, re.M)))


def _cache_megabytes(running):
    """The cached objects, and all that Redis keeps about the scopes and their subscribers."""
    client = running.redis.client
    names = {*client.keys("*_asked*"), *client.keys("*scope*"), keys.COMPLETE.name()}
    return sum(client.memory_usage(name, samples=0) or 0 for name in names) / 1e6


def many_scopes(world, report, count):
    maps = Maps(world)
    maps.grow_to(count)
    with maps.chosen([{"selector": "app=shop"}]) as running:
        one_cache = _cache_megabytes(running)
    seconds = {}
    for way, scope in [("name", maps.by_name), ("selector", maps.by_selector)]:
        with maps.chosen([scope(0)]) as running:
            one_event = maps.cpu_of_an_event(running)
        with maps.chosen([scope(number) for number in range(count)]) as running:
            work = f"{count:,} scopes by {way}, in {NAMESPACES} namespaces: watches"
            report.add(work, maps.watches(), "", at_most=1)
            event, cache = maps.cpu_of_an_event(running), _cache_megabytes(running)
            report.add("The same: CPU of an event", event, "ms", "one scope", one_event, at_most=2)
            report.add("The same: cache", cache, "MB", "one scope", one_cache, at_most=1.5)
            seconds[way] = running.seconds
    with maps.chosen([maps.overlapping(number) for number in range(count)]) as running:
        work = f"{count:,} scopes, with each object in {OVERLAP} of them: cache"
        report.add(work, _cache_megabytes(running), "MB", "one scope", one_cache, at_most=1.5)
    maps.grow_to(10 * count)
    with maps.chosen([maps.by_selector(number) for number in range(10 * count)]) as running:
        work, tenth = f"{10 * count:,} scopes by selector: cold start", seconds["selector"]
        report.add(work, running.seconds, "s", f"{count:,} scopes", tenth, at_most=10)
        longest = running.longest_command()
        report.add("The same: longest Redis command", longest, "ms", at_most=LONGEST_SCRIPT)
