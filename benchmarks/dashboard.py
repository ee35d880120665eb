"""How long the dashboard's pages take, and hold Redis, when a whole fleet is failing.

Redis is filled through the scripts that producers and workers use. No API server takes part, since
the dashboard reads only Redis.
"""

import html
import re
import statistics
import threading
import timeit
from contextlib import contextmanager
from urllib.request import Request, urlopen

import msgspec

from benchmarks.contenders import SLOW_LOG
from kubeshard import Controller, Key, Resource, TerminalError
from kubeshard.api.resource import Head
from kubeshard.key import SEPARATOR, scoped
from kubeshard.settings import Settings
from kubeshard.store.cache.writer import CacheWriter
from kubeshard.store.connection import Store
from kubeshard.store.fleet import pauses
from kubeshard.store.fleet.reports import FOLLOWING, WatchState
from kubeshard.store.rq_adapter.jobs import list_failure
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.sandbox import Sandbox
from tests.support.dashboard import dashboard, figure
from tests.support.unwell import end_passes

_CLUSTERS = [f"edge-{number}" for number in range(50)]
_LAYOUTS = ("one primary", "three primaries")
_NAMESPACES = 20
_OTHER_WATCHES = 7
_FAILED_JOBS = 500
_ROUNDS = 5
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "abcdefghij")


class Site(Resource, api="example.com/v1"):
    pass


[_VIEW] = Controller("site", Site).views.values()


def pages(_, report, count):
    names = [f"team-{n % _NAMESPACES}/site-{n}" for n in range(count // len(_CLUSTERS))]
    keys = [Key(cluster, "site", name) for cluster in _CLUSTERS for name in names]
    for layout in _LAYOUTS:
        with Sandbox() as sandbox:
            if layout == "one primary":
                servers = [redis := sandbox.redis(SLOW_LOG)]
            else:
                servers = (redis := sandbox.redis_cluster(flags=SLOW_LOG)).servers
            sandbox.redis_server, store = redis, Store(redis.url, Settings.shard_count)
            with _produced(store, names):
                _fail(store, keys)
                work = f"{len(keys):,} failing keys in {len(_CLUSTERS)} clusters, {layout}"
                _measure(report, work, url := dashboard(sandbox), servers, len(keys))
                _retry_while_paused(report, store, url, servers, keys)


@contextmanager
def _produced(store, names):
    """Caches the objects in every cluster, and then keeps up a producer's heartbeat."""
    sources = [str(_VIEW.source), *(f"example.com/v1/Kind{n}" for n in range(_OTHER_WATCHES))]
    wanted = {
        scoped(cluster, source): [scoped(cluster, f"site/Kind{n}/0" if n else _VIEW.name)]
        for cluster in _CLUSTERS
        for n, source in enumerate(sources)
    }
    leases, stopping = WatchLeases(store), threading.Event()
    leases.want(wanted, _CLUSTERS)
    while len(tokens := leases.renew() or {}) < len(wanted):
        pass
    states = [WatchState(*watch.split(SEPARATOR), FOLLOWING, 0) for watch in wanted]

    def beat():
        while not stopping.wait(1):
            leases.renew(states)

    (thread := threading.Thread(target=beat)).start()
    try:
        objects = {name: [_entry(name)] for name in names}
        for cluster in _CLUSTERS:
            writer = CacheWriter(store, cluster, [_VIEW], tokens[scoped(cluster, sources[0])])
            writer.open(cluster)
            writer.begin_listing()
            writer.ingest(objects)
            writer.finish_listing("1")
        yield
    finally:
        stopping.set()
        thread.join()


def _entry(full_name):
    namespace, name = full_name.split("/")
    raw = msgspec.json.encode({"metadata": {"namespace": namespace, "name": name}})
    return _VIEW.entry(msgspec.json.decode(raw, type=Head), raw)


def _fail(store, keys):
    end_passes(store, keys, _error_of)
    for key in keys[:_FAILED_JOBS]:
        list_failure(store.client, 0, key, "Traceback\n" * 40)


def _error_of(key):
    """Most keys share a few causes. A tenth have errors that all differ."""
    number = int(key.name.rpartition("-")[2])
    if number % 10 == 0:
        return RuntimeError(f"{number} {key.cluster}".translate(_DIGITS_TO_LETTERS))
    if number % 10 == 1:
        return TerminalError(f"{key.name} has no host")
    return OSError(f"the provider {'abcd'[number % 4]} has refused {key.name}")


def _measure(report, work, url, servers, count):
    first = _get(url)
    assert _figure(first, "failing") + _figure(first, "stopped") == count
    cause = _largest_cause(first)
    paths = [
        *("/", "/failures", "/failures?page=999", cause, f"{cause}&page=999"),
        *("/cluster?name=edge-7", "/key?cluster=edge-0&controller=site&name=team-7/site-7"),
        *("/search?q=site", "/search?q=team-7/site-7", "/search?q=nowhere"),
        *("/0/view/queues", "/0/view/workers", "/0/view/jobs/shard-0/failed/8/asc/1"),
    ]
    for server in servers:
        server.client.slowlog_reset()
    times = {path: _milliseconds(url + path) for path in paths}
    slowest = max(times, key=times.get)
    report.add(f"Dashboard, {work}: the first page", times["/"], "ms", at_most=300)
    report.add(f"The slowest page, {slowest.partition('?')[0]}", times[slowest], "ms", at_most=300)


def _retry_while_paused(report, store, url, servers, keys):
    """Retried keys then stay due, so the first page has a backlog to count."""
    pauses.pause(store, controller="site")
    _get(f"{url}/cause/retry", _largest_cause(_get(url)).partition("?")[2].encode())
    work = f"The first page after Retry all, with {_figure(_get(url), 'due'):,} keys due"
    report.add(work, _milliseconds(url), "ms", at_most=300)
    longest = _longest_command(servers)
    for start in range(0, len(keys), 500):  # in the steps of a requeue
        enqueue(store, keys[start : start + 500])
    for server in servers:  # that was no work of the dashboard's
        server.client.slowlog_reset()
    work = f"The first page with all {_figure(_get(url), 'due'):,} keys due"
    report.add(work, _milliseconds(url), "ms", at_most=300)
    longest = max(longest, _longest_command(servers))
    report.add("Longest Redis command during all that", longest, "ms", at_most=10)


def _longest_command(servers):
    logged = [each["duration"] for server in servers for each in server.client.slowlog_get(4096)]
    return max(logged, default=1000) / 1000


def _get(url, form=None):
    with urlopen(Request(url, form), timeout=60) as answer:
        return answer.read().decode()


def _milliseconds(url):
    return 1000 * statistics.median(timeit.repeat(lambda: _get(url), number=1, repeat=_ROUNDS))


def _figure(page, name):
    return int(figure(page, name).replace(",", ""))


def _largest_cause(page):
    return html.unescape(re.search(r'"(/cause\?[^"]*)', page)[1])
