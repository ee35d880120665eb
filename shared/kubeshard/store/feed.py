"""The producer's side of the store: writing what a watch sees."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from kubeshard.errors import KubeshardError, RedisFull
from kubeshard.key import Key, scoped
from kubeshard.store.mirror import Mirror
from kubeshard.store.scripts import PREFIX, Store
from kubeshard.view import ASKED, SHARED, Entry, View

MOST_OBJECTS = 500
"""In one call of `Feed.ingest`, so that no script holds Redis for long."""

Changes = dict[str, Sequence[Entry] | None]
"""Each object's entry in every view of the watch, or None if it is gone."""

_CHECKPOINT_NOISE_EVERY = 1
_pack = msgspec.msgpack.Encoder().encode


class Feed:
    """Writes one watch into Redis. Every call raises `Fenced` once the watch is lost."""

    def __init__(self, store: Store, cluster: str, views: Sequence[View], token: str) -> None:
        self._store = store
        self._cluster = cluster
        self._views = views
        self._names = [scoped(cluster, view.name) for view in views]
        self._lanes = [
            "" if view.controller in (SHARED, ASKED) else scoped(cluster, view.controller)
            for view in views
        ]
        self._each = [Key(cluster, *view.wakes).stored if view.wakes else "" for view in views]
        self._holder = {"watch": scoped(cluster, str(views[0].source)), "token": token}
        self._stamp = bytes(4)
        self._mirror = Mirror()
        self._read_only = not any(view.written for view in views)
        # An expectation may be waiting for any version, so their watches' checkpoints never lag.
        self._lag = 0 if any(view.owned for view in views) else _CHECKPOINT_NOISE_EVERY
        self._advanced_at = 0.0
        self._fullness: RedisFull | None = None
        """Set once the present listing has had to leave objects out."""
        self.position = ""
        self.unkeyed_changed = False
        """Whether `unkeyed` may have a new answer."""

    def open(self, identity: str) -> bool:
        """Loads the stored position. True if the watch can be resumed from it."""
        answer, detail = self._store.run(
            "open_watch",
            cluster=self._cluster,
            place=self._views[0].mapping.place(self._cluster)[0],
            identity=identity,
            each=self._each,
            elsewhere=self._views[0].mapping.at is not None,
            views=self._names,
            **self._holder,
        )
        if answer == b"duplicate":
            raise KubeshardError(
                f"cluster {self._cluster} is the same cluster as {detail.decode()} and is not "
                "served twice. Remove one of them."
            )
        if detail.decode() != self.position:
            self._mirror = Mirror()
        self.position = detail.decode()
        return bool(answer == b"resume")

    def begin_listing(self) -> None:
        self._stamp, self._fullness = secrets.token_bytes(4), None
        self._mirror = Mirror()
        while self._advance("begin_listing", f"~{self._stamp.hex()}", views=self._names):
            pass

    def finish_listing(self, version: str) -> None:
        """If Redis was full, this frees what has been deleted, and then raises `RedisFull`."""
        for view, lane, each in zip(self._names, self._lanes, self._each, strict=True):
            cursor = None
            while cursor != b"0":
                cursor = self._run(
                    "sweep",
                    view=view,
                    lane=lane,
                    each=each,
                    stamp=self._stamp,
                    cursor=cursor or "0",
                )
        if self._fullness:
            raise self._fullness
        self.release(version)

    def release(self, version: str) -> None:
        while self._advance("release", version, views=self._names):
            pass

    def ingest(self, changes: Changes, version: str | None = None) -> int:
        """`version` is the new checkpoint; a listing has none. Returns how many views changed."""
        try:
            if version or not self._fullness:
                return self._store_changes(changes, version)
        except RedisFull as fullness:
            if version and changes:
                raise
            if version:  # a bare checkpoint can wait
                return 0
            self._fullness = fullness
        self._shrink(changes)
        return 0

    def _shrink(self, changes: Changes) -> None:
        for index, view in enumerate(self._names):
            sizes = {name: len(each[index].body) for name, each in changes.items() if each}
            lane, each = self._lanes[index], self._each[index]
            self._run("shrink", view=view, lane=lane, each=each, stamp=self._stamp, sizes=sizes)

    def _store_changes(self, changes: Changes, version: str | None) -> int:
        if self._read_only:
            news = {name: each for name, each in changes.items() if self._mirror.note(name, each)}
            if version:
                changes = news
                if not news and time.monotonic() - self._advanced_at < self._lag:
                    return 0
        batches = []
        for index, view in enumerate(self._views if changes else ()):
            entries = [each and each[index] for each in changes.values()]
            records = [self._record(entry) if entry else b"" for entry in entries]
            bodies = [entry.body if entry and entry.keys != [] else b"" for entry in entries]
            names = self._names[index], self._lanes[index], self._each[index]
            batches.append((*names, view.written, records, bodies))
        changed, unsettled, unkeyed_changed = self._advance(
            "ingest", version, objects=list(changes), batches=batches
        )
        if unkeyed_changed:
            self.unkeyed_changed = True
        if unsettled:
            self.release(self.position)
        return int(changed)

    def unkeyed(self) -> str:
        """Names an object whose keys could not be worked out, if there is one, and says why.

        A new such object has no key that could fail, so nothing else would tell of it.
        """
        self.unkeyed_changed = False
        for view in self._names:
            name = f"{PREFIX}unkeyed:{view}"
            if found := self._store.command("HRANDFIELD", name, 1, "WITHVALUES"):
                others = self._store.command("HLEN", name) - 1
                problem = msgspec.msgpack.decode(found[1], type=str)
                return problem + (f" {others:,} more do not fit either." if others > 0 else "")
        return ""

    def _record(self, entry: Entry) -> bytes:
        if entry.keys is None:
            return self._stamp + entry.digest
        return self._stamp + entry.digest + _pack(entry.keys) if entry.keys else b""

    def _advance(self, script: str, position: str | None, **args: object) -> Any:
        answer = self._run(script, next_position=position, **args)
        self.position, self._advanced_at = position or self.position, time.monotonic()
        return answer

    def _run(self, script: str, **args: object) -> Any:
        try:
            return self._store.run(script, position=self.position, **self._holder, **args)
        except Exception:
            self._mirror = Mirror()  # it has noted what may never have arrived
            raise
