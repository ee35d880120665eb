"""Gives Python and Lua the same names for the fields that they exchange.

Redis passes arrays far faster than maps. So a *message* is declared once, as a `NamedTuple` or a
dataclass, and travels as an array in the order of its fields. A script that requires the Python
module gets two functions for each class:

    local messages = require('workqueue.messages')
    local outcome = messages.Outcome.read(array)      -- a table with named fields
    return messages.Backlog.new({ subqueue = subqueue, due = 3, waited_ms = 20 })

It gets the module's upper-case constants too.
"""

from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import msgpack

T = TypeVar("T")

SHARD_NEEDS_WORKERS, KEY_RECOVERED = "shard_needs_workers", "key_recovered"
KEYS_DUE = "keys_due"


class Notice(NamedTuple):
    """What a script has done that others should hear of. Any script may return some."""

    kind: str
    shard: int
    due: int
    """For SHARD_NEEDS_WORKERS, about how many keys are due."""
    key: str
    """For KEY_RECOVERED, the key that fails no longer. Otherwise the subqueue with due keys."""


def decode(shape: type[T], reply: Any) -> T:
    """Turns a script's reply into the declared types. Redis gives text as bytes, false as None."""
    decoded: T = _decoder(shape)(reply)  # type: ignore[arg-type]
    return decoded


def unpack(shape: type[T], stored: bytes) -> T:
    """Like `decode`, for a message that a script has stored with `cmsgpack.pack`."""
    return decode(shape, msgpack.unpackb(stored, raw=True))


@cache
def _decoder(shape: Any) -> Callable[[Any], Any]:
    origin, inner = get_origin(shape), get_args(shape)
    if origin in (Union, UnionType):
        [present] = [_decoder(each) for each in inner if each is not NoneType]
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _decoder(inner[0])
        return lambda values: list(map(item, values))
    if names := getattr(shape, "__match_args__", None):
        fields = [_decoder(get_type_hints(shape)[name]) for name in names]
        return lambda row: shape(*[read(value) for read, value in zip(fields, row, strict=True)])
    if shape is str:
        return lambda value: value.decode(errors="replace")
    return shape if shape in (int, bool, bytes) else lambda value: value
