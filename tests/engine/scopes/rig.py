"""A real shared watch in the test's own process, whose events the test lets through one by one."""

import contextlib
from collections import deque

from kubeshard import Resource
from kubeshard.api.fingerprint import shape_of
from kubeshard.api.scope import AskedScope, Scope
from kubeshard.key import Key, scoped
from kubeshard.log import RecurringErrors
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.scopes.reading import ScopeReader, scope_name
from kubeshard.store.scopes.writer import ScopeWriter
from kubeshard.store.watches.leases import WatchLeases
from kubeshard.store.workqueue.messages import FRESH, Outcome
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_producer.shared_watch import SharedWatch

CLUSTER, CONTROLLER = "c", "reader"


class ConfigMap(Resource, api="v1"):
    data: dict[str, str] = {}  # noqa: RUF012


class _SlowStream:
    def __init__(self, stream, rig):
        self.stream, self._rig, self._lines = stream, rig, deque()
        self.fileno = stream.fileno

    def read_lines(self, silence):
        with contextlib.suppress(TimeoutError):
            if not (arrived := self.stream.read_lines(silence)):
                return b""
            self._lines += arrived.split(b"\n")
        if not (count := min(self._rig.allowance, len(self._lines))):
            raise TimeoutError
        self._rig.allowance -= count
        return b"\n".join(self._lines.popleft() for _ in range(count))


class _SlowWatch(SharedWatch):
    rig = slow = None

    def _read(self, stream):
        if not self.slow or self.slow.stream is not stream:
            self.slow = _SlowStream(stream, self.rig)
        return super()._read(self.slow)


class Rig:
    """Each key reads the scope that `scopes` has for it. `seen` is what it last got."""

    def __init__(self, ns, redis_url):
        self.ns = ns
        self.store = Store(redis_url, 1)
        self.store.check(unused=True)
        self._queue = WorkQueue(self.store, [CLUSTER], {CONTROLLER: []})
        self._leases = WatchLeases(self.store)
        self._views, self.watches = {}, {}
        self.scopes, self.seen = {}, {}
        self.allowance = 10**9
        """How many more events the watches may get."""
        self.on_read = lambda key, asked, found: None

    def close(self):
        for watch in self.watches.values():
            watch.stop()
        for watch in self.watches.values():
            watch.join()
        self.watches = {}

    def restart_producer(self):
        self.close()
        self._leases.leave()
        self._leases = WatchLeases(self.store)

    def expire_checkpoints(self):
        for watch in self.watches.values():
            watch._expired = True
            if watch.slow:
                watch.slow.stream.interrupt()

    def flush(self):
        self.store.client.flushall()
        self.store.check()
        self.store.command("HSET", keys.META.name(), "claims_from", 0)  # no pass is running

    def scope(self, selector="", names=None, wakes=None):
        scope = Scope(
            shape_of(ConfigMap), "v1", "ConfigMap", selector, (self.ns.name,), names, wakes
        )
        asked = AskedScope(ConfigMap, scope)
        self._views[scoped(CLUSTER, str(asked.views[0].source))] = asked.views[0]
        return asked

    def choose(self, key, asked):
        self.scopes[key] = asked
        self.seen.pop(key, None)
        enqueue(self.store, [Key(CLUSTER, CONTROLLER, key)])

    def is_asked_for(self, asked):
        return self.store.command("HEXISTS", keys.ASKED_SCOPES.name(), scope_name(CLUSTER, asked))

    def expire_unused_scopes(self):
        for name in self.store.command("ZRANGE", keys.UNUSED_SCOPES.name(), 0, -1):
            self.store.command("ZADD", keys.UNUSED_SCOPES.name(), "XX", 0, name)

    def cached(self):
        """The names of the objects that Redis has a body of."""
        views = [scoped(CLUSTER, view.name) for view in self._views.values()]
        found = (self.store.command("HKEYS", keys.OBJECTS.name(view, "")) for view in views)
        return {name.decode().partition("/")[2] for names in found for name in names}

    def fills(self):
        return [fill for watch in self.watches.values() if (fill := watch._translator.fill)]

    def has_listed(self):
        """Whether a fill has had its whole listing, and now waits for events."""
        return any(fill._has_ended for fill in self.fills())

    def allow(self, events):
        self.allowance = events
        for watch in self.watches.values():
            watch._wake()

    def heartbeat(self):
        while (tokens := self._leases.renew()) is None:
            wanted = self._leases.requests
            self._leases.want({w: [scoped(CLUSTER, self._views[w].name)] for w in wanted})
        for held in self.watches.keys() - tokens.items():
            self.watches.pop(held).stop()
        for name, token in tokens.items():
            if (name, token) not in self.watches:
                view, cluster = self._views[name], self.ns.server.cluster
                writer = ScopeWriter(self.store, CLUSTER, view, token)
                watch = _SlowWatch(CLUSTER, cluster, view, writer, RecurringErrors(), 60)
                watch.rig, self.watches[name, token] = self, watch
                watch.start()
            if name in self._leases.with_unfilled_scopes:
                self.watches[name, token].note_unfilled_scopes()

    @contextlib.contextmanager
    def claim(self, key):
        enqueue(self.store, [Key(CLUSTER, CONTROLLER, key)])
        [claim] = self._queue.exchange(shards=[0], room=500).claims
        yield claim
        self._finish(claim)

    def run_passes(self):
        """Returns the keys that were due. One with a slash is a key of `wakes`."""
        claims = self._queue.exchange(shards=[0], room=500).claims
        for claim in claims:
            key = claim.key.name
            asked, found = self.scopes.get(key.partition("/")[0]), {}
            if asked:
                reader = ScopeReader(self.store, claim, asked)
                if "/" not in key:
                    bodies = reader.bodies()
                elif (body := reader.body(key.partition("/")[2])) is None:
                    bodies = None
                else:
                    bodies = [body] if body else []
                found = None if bodies is None else self.values(asked, bodies)
                self.on_read(key, asked, found)
            self.seen[key] = found
            self._finish(claim, [scope_name(CLUSTER, asked)] if found is None else [])
        return sorted(claim.key.name for claim in claims)

    def values(self, asked, bodies):
        return {each.metadata.name: each.data["v"] for each in asked.views[0].load(bodies)}

    def run_until(self, condition, what):
        def has_happened():
            self.heartbeat()
            self.run_passes()
            return condition()

        wait_for(has_happened, what, 15)

    def _finish(self, claim, awaited=()):
        outcome = Outcome(claim.key.stored, claim.token, "done", FRESH)
        self._queue.exchange(outcomes=[outcome._replace(awaited_views=awaited)])
