"""Reads the states that passes have stored with `ctx.put`."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from kubeshard.api.fingerprint import shape_of
from kubeshard.api.text_values import from_text
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

S = TypeVar("S", bound=msgspec.Struct)

_HAS_SHAPE = Script("workqueue.has_shape")


class StateValue(msgspec.Struct, Generic[S], array_like=True, gc=False):
    uid: str
    """The object that the state is about, and that it goes with. Empty if there is none such."""
    value: S


def decode_states(shape: type[S], stored: Mapping[str, bytes]) -> dict[str, S]:
    decode = _decoder(shape).decode
    return {name: decode(value).value for name, value in stored.items()}


@cache
def _decoder(shape: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(StateValue[shape], dec_hook=from_text)  # type: ignore[valid-type]


def read_state(store: Store, subqueue: str, shape: type, name: str) -> bytes | None:
    """A state that was stored as another type reads as absent, here and in `read_states`."""
    stored: bytes | None = _read(store, subqueue, shape, "HGET", name)
    return stored


def read_states(store: Store, subqueue: str, shape: type) -> dict[str, bytes]:
    """By the name of each key."""
    flat = _read(store, subqueue, shape, "HGETALL") or []
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}


def _read(store: Store, subqueue: str, shape: type, command: str, *words: str) -> Any:
    store = store.of(subqueue)
    has_shape, answer = store.run_with(
        _HAS_SHAPE,
        {"subqueue": subqueue, "shape": shape_of(shape)},
        (command, store.key(keys.STATE, subqueue), *words),
    )
    return answer if has_shape else None
