"""Reads the objects of a scope.

Each answer is a snapshot of one moment. It is None while the scope is incomplete.
"""

import secrets
from typing import Any

import msgspec

from kubeshard.api.scope import AskedScope, SharedView
from kubeshard.key import Key, scoped
from kubeshard.store import keys
from kubeshard.store.cache.messages import ChangedObject
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode, unpack
from kubeshard.store.scopes.messages import (
    BODIES,
    SCOPE_PREFIX,
    ScopeRead,
    ScopeRequest,
    StoredScope,
)
from kubeshard.store.scripts import Script
from kubeshard.store.watches.messages import Request
from kubeshard.store.workqueue.messages import Claim

_BEGIN_READ, _END_READ = Script("scopes.begin_read"), Script("scopes.end_read")
_READ_OBJECT = Script("scopes.read_object")
_PIECE = 2000


def scope_name(cluster: str, asked: AskedScope) -> str:
    return cluster + SCOPE_PREFIX + asked.id


def request_for(cluster: str, view: SharedView) -> Request:
    watch, name = scoped(cluster, str(view.source)), scoped(cluster, view.name)
    return Request(watch, name, msgspec.msgpack.encode(view.asked))


class ScopeReader:
    """`bodies`, `names` and `count` subscribe the claim's key, and keep the scope filled."""

    def __init__(self, store: Store, claim: Claim, asked: AskedScope) -> None:
        self._cluster = claim.key.cluster
        self._store = store.of(self._cluster)
        self._claim = claim
        self._asked = asked

    def bodies(self) -> list[bytes] | None:
        reader = secrets.token_hex(8)
        reply = self._store.run(_BEGIN_READ, request=self._request(), reader=reader)
        if reply is None:
            return None
        view, bodies = decode(ScopeRead, reply)
        return self._bodies_in_pieces(view, reader) if bodies is None else bodies

    def names(self) -> list[str] | None:
        names = self._read_members("HKEYS")
        return None if names is None else [each.decode() for each in names]

    def count(self) -> int | None:
        count: int | None = self._read_members("HLEN")
        return count

    def body(self, full_name: str) -> bytes | None:
        """Empty if the scope has no such object."""
        scope = scope_name(self._cluster, self._asked)
        body: bytes | None = self._store.run(_READ_OBJECT, scope=scope, object=full_name)
        return body

    def watch(self) -> str:
        """The watch that fills the scope."""
        scope = scope_name(self._cluster, self._asked)
        stored = self._store.command("HGET", self._store.key(keys.ASKED_SCOPES), scope)
        name, views = stored and unpack(StoredScope, stored).view, self._asked.views
        filling = (each for each in views if scoped(self._cluster, each.name) == name)
        return str(next(filling, views[0]).source)

    def _request(self) -> ScopeRequest:
        asked, wakes = self._asked, self._asked.scope.wakes
        return ScopeRequest(
            self._claim.key.stored,
            self._claim.token,
            asked.id,
            asked.packed,
            Key(self._cluster, *wakes).stored if wakes else "",
            [request_for(self._cluster, view) for view in asked.views],
        )

    def _read_members(self, command: str) -> Any:
        """Only Redis knows which view has the scope, so the command is run on each that may."""
        request = self._request()
        views = [each.view for each in request.watches]
        commands = [(command, self._store.key(keys.OBJECTS, v, self._asked.id)) for v in views]
        begun, *answers = self._store.run_with(_BEGIN_READ, {"request": request}, *commands)
        return None if begun is None else answers[views.index(decode(ScopeRead, begun).view)]

    def _bodies_in_pieces(self, view: str, reader: str) -> list[bytes] | None:
        """Redis notes which objects change meanwhile, and those are read again at the end."""
        store, cursor = self._store, None
        bodies: dict[bytes, bytes | None] = {}
        members = store.key(keys.OBJECTS, view, self._asked.id)
        while cursor != b"0":
            cursor, found = store.command("HSCAN", members, cursor or "0", "COUNT", _PIECE)
            if names := found[::2]:
                piece = store.command("HMGET", store.key(keys.OBJECTS, view, BODIES), *names)
                bodies.update(zip(names, piece, strict=True))
        if (changed := store.run(_END_READ, view=view, id=self._asked.id, reader=reader)) is None:
            return None
        bodies.update(decode(list[ChangedObject], changed))
        return list(filter(None, bodies.values()))
