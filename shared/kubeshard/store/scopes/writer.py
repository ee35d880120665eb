"""Writes what a shared watch sees into the cache, and keeps its scopes' states in Redis."""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from kubeshard.api.scope import Scope, SharedView
from kubeshard.store import keys
from kubeshard.store.cache.mirror import Mirror
from kubeshard.store.cache.writer import CacheWriter, Changes
from kubeshard.store.connection import Store
from kubeshard.store.scopes.messages import SCOPE_PREFIX, Move, ScopesIngested
from kubeshard.store.scopes.reading import request_for
from kubeshard.store.scripts import Script

_INGEST = Script("scopes.ingest")
_EMPTY = Script("scopes.empty", runs_when_full=True)
_COMPLETE = Script("scopes.complete", runs_when_full=True)
_MOVE = Script("scopes.move")

_SCOPES_A_CALL = 250
_NAMES_A_CALL = 2000
_decode_scope = msgspec.msgpack.Decoder(Scope).decode


class Filled(NamedTuple):
    scope: Scope
    listed_at: int
    """The version of the listing that filled it, or 0 if the watch's own listing did."""


class ScopeWriter(CacheWriter):
    def __init__(self, store: Store, cluster: str, view: SharedView, token: str) -> None:
        super().__init__(store, cluster, [view], token)
        self._view = self._targets[0].view

    def filled(self) -> dict[str, Filled]:
        """By id, the scopes that are right as of the checkpoint."""
        unfilled, found = set(self._unfilled_ids()), {}
        complete, filled_at = self._store.key(keys.COMPLETE), self._key(keys.FILLED_AT)
        for ids in _in_calls(self._scan("HSCAN", keys.SCOPES_OF)):
            names = [self._cluster + SCOPE_PREFIX + each for each in ids]
            are_complete = self._store.command("SMISMEMBER", complete, *names)
            versions = self._store.command("HMGET", filled_at, *ids)
            for (id_, scope), is_complete, version in zip(
                self._scopes(ids).items(), are_complete, versions, strict=True
            ):
                if scope and is_complete and id_ not in unfilled:
                    found[id_] = Filled(scope, int(version or 0))
        return found

    def unfilled(self) -> dict[str, Scope | None]:
        """By id, the scopes that have begun, and None for each that has ended."""
        return self._scopes(self._unfilled_ids())

    def all_scopes(self) -> dict[str, Scope]:
        scopes = self._scopes(self._scan("HSCAN", keys.SCOPES_OF))
        return {id_: scope for id_, scope in scopes.items() if scope}

    def count_scopes(self) -> int:
        return int(self._store.command("HLEN", self._key(keys.SCOPES_OF)))

    def add(self, changes: Changes) -> None:
        """Stores objects that a listing for new scopes has found. The checkpoint stays."""
        self._store_changes(changes, None)

    def empty(self, ids: Collection[str]) -> None:
        self._run_on_each(_EMPTY, ids)
        if ids:
            self._mirror = Mirror()

    def complete_scopes(self, ids: Collection[str], listed_at: str | None = None) -> None:
        self._run_on_each(_COMPLETE, ids, listed_at=listed_at)

    def move(self, views: Mapping[str, SharedView]) -> None:
        """Hands scopes over to other watches, and has new scopes go to theirs."""
        moves = [Move(id_, request_for(self._cluster, view)) for id_, view in views.items()]
        for some in _in_calls(moves) if moves else [[]]:
            self._run(_MOVE, view=self._view, moves=some)

    def _send(self, changes: Changes, version: str | None) -> int:
        names, found = list(changes), [each and each[0] for each in changes.values()]
        entries = [self._stamped(each) if each else b"" for each in found]
        bodies = [each.body if each else b"" for each in found]
        # The script stops once it has done its share, so sending it more would be a waste.
        most_scopes = max((len(each.keys or ()) for each in found if each), default=1)
        start, changed, size = 0, 0, max(1, _NAMES_A_CALL // most_scopes)
        while True:
            part = slice(start, start + size)
            events = self._trace(names[part], version)
            reply = self._run(
                _INGEST,
                view=self._view,
                next_position=version if part.stop >= len(names) else None,
                is_listing=not version,
                objects=names[part],
                entries=entries[part],
                bodies=bodies[part],
                traces=events and events.traceparents,
            )
            result = ScopesIngested(*reply)
            if events:
                events.end(result.traced)
            start, changed = start + result.handled, changed + result.changed
            if start == len(names):
                self.position, self._advanced_at = version or self.position, time.monotonic()
                return changed

    def _run_on_each(self, script: Script, ids: Collection[str], **args: object) -> None:
        for some in _in_calls(list(ids)):
            left = some
            while left:
                left = left[self._run(script, view=self._view, ids=left, **args) :]

    def _unfilled_ids(self) -> list[str]:
        return self._scan("SSCAN", keys.UNFILLED)

    def _scopes(self, ids: list[str]) -> dict[str, Scope | None]:
        found: dict[str, Scope | None] = {}
        for some in _in_calls(ids):
            stored = self._store.command("HMGET", self._key(keys.SCOPES_OF), *some)
            found |= {i: each and _decode_scope(each) for i, each in zip(some, stored, strict=True)}
        return found

    def _scan(self, command: str, declared: keys.RedisKey) -> list[str]:
        """The members of a set, or the fields of a hash. None of them comes twice."""
        found: dict[bytes, None] = {}
        cursor = None
        while cursor != b"0":
            cursor, page = self._store.command(
                command, self._key(declared), cursor or "0", "COUNT", _SCOPES_A_CALL
            )
            found |= dict.fromkeys(page[::2] if declared.kind == "hash" else page)
        return [each.decode() for each in found]

    def _key(self, declared: keys.RedisKey) -> str:
        return self._store.key(declared, self._view)


def _in_calls(items: list[Any]) -> Iterator[list[Any]]:
    return (items[at : at + _SCOPES_A_CALL] for at in range(0, len(items), _SCOPES_A_CALL))
