"""Reads the objects that a view has for one key.

Each answer is a snapshot of one moment. It is None if the view is incomplete, since an answer from
half a listing would be a wrong one.
"""

import secrets
from typing import Any

from kubeshard.store import keys
from kubeshard.store.cache.messages import IN_PIECES, INCOMPLETE, ChangedObject, ViewState
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_BEGIN_READ, _END_READ = Script("cache.begin_read"), Script("cache.end_read")
_VIEW_STATE = Script("cache.view_state", runs_when_full=True)
_PIECE = 5000


def count_objects(store: Store, view: str, name: str) -> int | None:
    count: int | None = _read(store, view, name, "HLEN")
    return count


def read_bodies(store: Store, view: str, name: str) -> list[bytes] | None:
    """Very many objects are read in pieces, so that no single command holds Redis for long.

    Redis notes which of them change meanwhile, and those are read again at the end.
    """
    store = store.of(view)
    objects = store.key(keys.OBJECTS, view, name)
    about = {"view": view, "name": name, "reader": secrets.token_hex(8)}
    begun, (cursor, found) = store.run_with(
        _BEGIN_READ,
        {**about, "piece": _PIECE},
        ("HSCAN", objects, "0", "COUNT", str(_PIECE + 1)),
    )
    if begun.decode() == INCOMPLETE:
        return None
    if begun.decode() != IN_PIECES:
        # HSCAN may stop early even in a small hash.
        whole: list[bytes] | None = (
            found[1::2] if cursor == b"0" else _read(store, view, name, "HVALS")
        )
        return whole
    bodies = dict(zip(found[::2], found[1::2], strict=True))
    while cursor != b"0":
        cursor, found = store.command("HSCAN", objects, cursor, "COUNT", _PIECE)
        bodies.update(zip(found[::2], found[1::2], strict=True))
    if (changed := store.run(_END_READ, **about)) is None:
        return None
    bodies.update((each.full_name, each.body) for each in decode(list[ChangedObject], changed))
    return list(filter(None, bodies.values()))


def view_state(store: Store, view: str, watch: str) -> ViewState:
    return decode(ViewState, store.of(view).run(_VIEW_STATE, view=view, watch=watch))


def _read(store: Store, view: str, name: str, command: str) -> Any:
    store = store.of(view)
    begun, answer = store.run_with(
        _BEGIN_READ, {"view": view, "name": name}, (command, store.key(keys.OBJECTS, view, name))
    )
    return None if begun.decode() == INCOMPLETE else answer
