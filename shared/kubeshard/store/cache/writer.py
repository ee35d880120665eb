"""Writes what one watch sees into the cache, and enqueues the keys that this changes.

A watch has a *position* in Redis. That is its checkpoint, which is the resource version up to
which the cache is right, or else the name of a listing that is under way.
"""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from kubeshard import tracing
from kubeshard.api.view import ASKED, SHARED, Entry, View
from kubeshard.errors import RedisFull
from kubeshard.key import scoped
from kubeshard.store import keys
from kubeshard.store.cache.messages import STAMP_BYTES, Batch, Ingested, Opened, Target
from kubeshard.store.cache.mirror import Mirror
from kubeshard.store.connection import Store
from kubeshard.store.fleet.cluster_names import check_identity
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

if TYPE_CHECKING:
    from kubeshard.tracing.own_spans import WatchEvents

MOST_OBJECTS = 500
"""In one call of `ingest`, so that no script holds Redis for long."""

Changes = dict[str, Sequence[Entry] | None]
"""By full name: the object as each of the watch's views has it, or None if it is gone."""

_INGEST = Script("cache.ingest")
_OPEN_WATCH = Script("cache.open_watch", runs_when_full=True)
_BEGIN_LISTING = Script("cache.begin_listing", runs_when_full=True)
_SHRINK = Script("cache.shrink", runs_when_full=True)
_SWEEP = Script("cache.sweep", runs_when_full=True)
_COMPLETE = Script("cache.complete", runs_when_full=True)

_CHECKPOINT_AT_LEAST_EVERY = 1
_pack = msgspec.msgpack.Encoder().encode


class CacheWriter:
    """Every call raises `Fenced` once another producer has the watch."""

    def __init__(self, store: Store, cluster: str, views: Sequence[View], token: str) -> None:
        self._store = store.of(cluster)
        self._cluster = cluster
        self._views = views
        self._targets = [_target(cluster, view) for view in views]
        self._holder = {"watch": scoped(cluster, str(views[0].source)), "token": token}
        self._namespace = views[0].source.namespace if views[0].is_split else ""
        """Set if the watch fills only this part of its views; see parts.lua."""
        self._stamp = bytes(STAMP_BYTES)
        self._to_sweep: list[Target] = []
        """The views that had objects when the present listing began."""
        self._mirror = Mirror()
        self._read_only = not any(view.written for view in views)
        # Events that change no view need not reach Redis at once. But a key may be waiting for the
        # checkpoint of an owned kind to reach its write, so that one never lags.
        self._lag = 0 if any(view.owned for view in views) else _CHECKPOINT_AT_LEAST_EVERY
        self._advanced_at = 0.0
        self._fullness: RedisFull | None = None
        """Set once the present listing has had to leave objects out."""
        self.position = ""
        self.unkeyed_changed = False
        """Whether `unkeyed` may have a new answer."""

    def open(self, uid: str) -> bool:
        """Loads the stored position, and returns whether the watch can resume from it.

        `uid` identifies the cluster that the watch reads.
        """
        mapping = self._views[0].mapping
        reads_elsewhere = mapping.at is not None
        check_identity(
            self._store, mapping.place(self._cluster)[0], uid, is_served=not reads_elsewhere
        )
        reply = self._store.run(
            _OPEN_WATCH,
            cluster=self._cluster,
            uid=uid,
            reads_elsewhere=reads_elsewhere,
            targets=self._targets,
            namespace=self._namespace,
            **self._holder,
        )
        opened = decode(Opened, reply)
        if opened.position != self.position:
            self._mirror = Mirror()
        self.position = opened.position
        return opened.can_resume

    def begin_listing(self) -> None:
        self._stamp, self._fullness = secrets.token_bytes(STAMP_BYTES), None
        self._mirror = Mirror()
        views = [target.view for target in self._targets]
        position = f"listing {self._stamp.hex()}"
        while self._advance(_BEGIN_LISTING, position, views=views, namespace=self._namespace):
            pass
        self._to_sweep = [
            target
            for target in self._targets
            if self._store.command("EXISTS", self._store.key(keys.ENTRIES, target.view))
        ]

    def finish_listing(self, version: str) -> None:
        """Drops the objects that the listing did not have, and makes the views readable.

        If Redis was too full for the listing, this only drops them, and then raises `RedisFull`.
        """
        for target in self._to_sweep:
            cursor = None
            while cursor != b"0":
                page = self._run(
                    _SWEEP,
                    target=target,
                    stamp=self._stamp,
                    namespace=self._namespace,
                    cursor=cursor or "0",
                )
                cursor = page or cursor
        if self._fullness:
            raise self._fullness
        self.complete(version)

    def complete(self, version: str) -> None:
        """Declares the views complete at that checkpoint, and lets waiting keys run."""
        views = [target.view for target in self._targets]
        parts = len(self._views[0].namespaces) if self._namespace else 0
        while self._advance(_COMPLETE, version, views=views, parts=parts):
            pass

    def ingest(self, changes: Changes, version: str | None = None) -> int:
        """Returns how many cached objects have changed.

        `version` is the new checkpoint. The pages of a listing have none.
        """
        try:
            if version or not self._fullness:
                return self._store_changes(changes, version)
        except RedisFull as fullness:
            if version and changes:
                raise
            if version:  # nothing is lost if only the checkpoint stays behind
                return 0
            self._fullness = fullness
        for index, target in enumerate(self._targets):
            sizes = {name: len(each[index].body) for name, each in changes.items() if each}
            self._run(_SHRINK, target=target, stamp=self._stamp, sizes=sizes)
        return 0

    def unkeyed(self) -> str:
        """Names an object whose key function has failed, if there is one, and says why.

        A new such object has no key that could fail, so nothing else would tell of it.
        """
        self.unkeyed_changed = False
        for target in self._targets:
            name = self._store.key(keys.UNKEYED, target.view)
            # A watch of one namespace would not hear that another's object has been corrected.
            most, prefix = (MOST_OBJECTS, f"{self._namespace}/") if self._namespace else (1, "")
            found = self._store.command("HRANDFIELD", name, most, "WITHVALUES")
            for full_name, body in zip(found[::2], found[1::2], strict=True):
                if full_name.decode().startswith(prefix):
                    others = self._store.command("HLEN", name) - 1
                    problem = msgspec.msgpack.decode(body, type=str)
                    return problem + (f" {others:,} more do not fit either." if others > 0 else "")
        return ""

    def _store_changes(self, changes: Changes, version: str | None) -> int:
        if self._read_only:
            news = {name: each for name, each in changes.items() if self._mirror.note(name, each)}
            if version:  # a listing sends every object, so that each gets the listing's stamp
                changes = news
                if not news and time.monotonic() - self._advanced_at < self._lag:
                    return 0
        return self._send(changes, version)

    def _send(self, changes: Changes, version: str | None) -> int:
        batches = []
        for index, view in enumerate(self._views if changes else ()):
            found = [each and each[index] for each in changes.values()]
            entries = [self._stamped(each) if each else b"" for each in found]
            bodies = [each.body if each and each.keys != [] else b"" for each in found]
            batches.append(Batch(self._targets[index], view.written, entries, bodies))
        events = self._trace(changes, version)
        sent = {"objects": list(changes), "batches": batches}
        reply = self._advance(_INGEST, version, traces=events and events.traceparents, **sent)
        result = Ingested(*reply)
        if events:
            events.end(result.traced)
        if result.unkeyed_changed:
            self.unkeyed_changed = True
        if result.has_unsettled_writes:
            self.complete(self.position)
        return result.changed

    def _trace(self, objects: Iterable[str], version: str | None) -> "WatchEvents | None":
        """None for the page of a listing, and while tracing is off."""
        if not (tracing.spans and version):
            return None
        return tracing.spans.watch_events(self._cluster, self._views[0].source.kind, objects)

    def _stamped(self, entry: Entry) -> bytes:
        if entry.keys is None:
            return self._stamp + entry.digest
        return self._stamp + entry.digest + _pack(entry.keys) if entry.keys else b""

    def _advance(self, script: Script, position: str | None, **args: object) -> Any:
        answer = self._run(script, next_position=position, **args)
        self.position, self._advanced_at = position or self.position, time.monotonic()
        return answer

    def _run(self, script: Script, **args: object) -> Any:
        try:
            return self._store.run(script, position=self.position, **self._holder, **args)
        except Exception:
            self._mirror = Mirror()  # it has noted changes that may never have reached Redis
            raise


def _target(cluster: str, view: View) -> Target:
    is_shared = view.controller in (SHARED, ASKED)
    return Target(
        scoped(cluster, view.name),
        "" if is_shared else scoped(cluster, view.controller),
        view.controller == ASKED,
    )
