"""Reads a key's objects. Each answer is a snapshot of one moment, or None if that is not known."""

import secrets
from collections.abc import Mapping
from typing import Any

from kubeshard.key import SEPARATOR
from kubeshard.store.scripts import PREFIX, Store

_INCOMPLETE, _IN_PIECES = 0, 2
_PIECE = 5000


def read_with(
    store: Store, view: str, name: str, command: str, *words: str, asking: Mapping[str, object] = {}
) -> Any:
    """What a hash command says of them. `asking` is a request for the view's watch."""
    state, answer = store.run_with(
        "read", {"view": view, "name": name, **asking}, (command, _hash(view, name), *words)
    )
    return None if state == _INCOMPLETE else b"" if answer is None else answer


def read_bodies(
    store: Store, view: str, name: str, asking: Mapping[str, object] = {}
) -> list[bytes] | None:
    """However many there are, no single command holds Redis for long."""
    about = {"view": view, "name": name, "reader": secrets.token_hex(8)}
    state, (cursor, found) = store.run_with(
        "read",
        {**about, "piece": _PIECE, **asking},
        ("HSCAN", _hash(view, name), "0", "COUNT", str(_PIECE + 1)),
    )
    if state == _INCOMPLETE:
        return None
    if state != _IN_PIECES:
        whole: list[bytes] | None = (
            found[1::2] if cursor == b"0" else read_with(store, view, name, "HVALS")
        )
        return whole
    bodies = dict(zip(found[::2], found[1::2], strict=True))
    while cursor != b"0":
        cursor, found = store.command("HSCAN", _hash(view, name), cursor, "COUNT", _PIECE)
        bodies.update(zip(found[::2], found[1::2], strict=True))
    if (changed := store.run("end_reading", **about)) is None:
        return None
    bodies.update(changed)
    return list(filter(None, bodies.values()))


def _hash(view: str, name: str) -> str:
    return f"{PREFIX}related:{view}{SEPARATOR}{name}"
