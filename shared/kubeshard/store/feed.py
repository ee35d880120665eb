"""The producer's side of the store: holding watches and writing what they see."""

import secrets
import time
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import msgspec

from kubeshard.errors import KubeshardError
from kubeshard.key import SEPARATOR, scoped
from kubeshard.store.mirror import Mirror
from kubeshard.store.scripts import Store
from kubeshard.view import SHARED, Entry, View

MOST_OBJECTS = 500
"""In one call of `Feed.ingest`, so that no script holds Redis for long."""

Changes = dict[str, Sequence[Entry] | None]
"""Each object's entry in every view of the watch, or None if it is gone."""

_CHECKPOINT_NOISE_EVERY = 1
_pack = msgspec.msgpack.Encoder().encode


class WatchLeases:
    """A producer's membership. Producers that want the same watches split them evenly."""

    def __init__(self, store: Store, watches: Mapping[str, Sequence[str]]) -> None:
        """`watches` gives the views that each is to feed."""
        self._store = store
        self._watches = sorted(watches)
        self._views = [sorted(watches[watch]) for watch in self._watches]
        self._clusters = sorted({watch.partition(SEPARATOR)[0] for watch in watches})
        group = blake2b(repr(self._views).encode(), digest_size=4).hexdigest()
        self._producer = f"{group}.{secrets.token_hex(6)}"
        self._beat = 0
        self.unfed: list[str] = []
        """Views whose watch is held by a producer with other controllers."""
        self.is_first = False
        """True in one producer at a time, which reports for the whole installation."""

    def renew(self) -> dict[str, str]:
        """The watches held now, with their tokens. A new token means a new start."""
        self._beat += 1
        self.is_first = False
        held, unfed, first = self._store.run(
            "share_watches",
            producer=self._producer,
            beat=self._beat,
            watches=self._watches,
            views=self._views,
            clusters=self._clusters,
        )
        self.unfed, self.is_first = [view.decode() for view in unfed], bool(first)
        return {watch.decode(): token.decode() for watch, token in held}

    def leave(self) -> None:
        self._store.run("share_watches", producer=self._producer, leaving=True)


class Feed:
    """Writes one watch into Redis. Every call raises `Fenced` once the watch is lost."""

    def __init__(self, store: Store, cluster: str, views: Sequence[View], token: str) -> None:
        self._store = store
        self._cluster = cluster
        self._views = views
        self._names = [scoped(cluster, view.name) for view in views]
        self._lanes = [
            "" if view.controller == SHARED else scoped(cluster, view.controller) for view in views
        ]
        self._holder = {"watch": scoped(cluster, str(views[0].source)), "token": token}
        self._stamp = bytes(4)
        self._mirror = Mirror()
        self._read_only = not any(view.written for view in views)
        # An expectation may be waiting for any version, so their watches' checkpoints never lag.
        self._lag = 0 if any(view.owned for view in views) else _CHECKPOINT_NOISE_EVERY
        self._advanced_at = 0.0
        self.position = ""

    def open(self, identity: str) -> bool:
        """Loads the stored position. True if the watch can be resumed from it."""
        answer, detail = self._store.run(
            "open_watch",
            cluster=self._cluster,
            identity=identity,
            views=self._names,
            **self._holder,
        )
        if answer == b"duplicate":
            raise KubeshardError(
                f"cluster {self._cluster} is the same cluster as {detail.decode()} and is not "
                "served twice. Remove one of them from KUBESHARD_CONTEXTS."
            )
        if detail.decode() != self.position:
            self._mirror = Mirror()
        self.position = detail.decode()
        return bool(answer == b"resume")

    def begin_listing(self) -> None:
        self._stamp = secrets.token_bytes(4)
        self._mirror = Mirror()
        while self._advance("begin_listing", f"~{self._stamp.hex()}", views=self._names):
            pass

    def finish_listing(self, version: str) -> None:
        for view, lane in zip(self._names, self._lanes, strict=True):
            cursor = None
            while cursor != b"0":
                cursor = self._run(
                    "sweep", view=view, lane=lane, stamp=self._stamp, cursor=cursor or "0"
                )
        self.release(version)

    def release(self, version: str) -> None:
        while self._advance("release", version, views=self._names):
            pass

    def ingest(self, changes: Changes, version: str | None = None) -> int:
        """`version` is the new checkpoint; a listing has none. Returns how many views changed."""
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
            batches.append((self._names[index], self._lanes[index], view.written, records, bodies))
        changed, unsettled = self._advance(
            "ingest", version, objects=list(changes), batches=batches
        )
        if unsettled:
            self.release(self.position)
        return int(changed)

    def close(self) -> None:
        self._store.release_thread()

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
