"""Where an object's stored status is not what its view shows.

It is cached beside the object, so that `patch_status` seldom needs to read the object first.
"""

from typing import Any

import msgspec

from kubeshard.api.builtin_kinds import is_built_in
from kubeshard.api.resource import Resource
from kubeshard.api.shapes import to_json


class StatusGaps(msgspec.Struct, array_like=True, frozen=True, gc=False):
    absent: tuple[str, ...] = ()
    """Fields that read as their default only because they are not stored."""
    inexact: tuple[str, ...] = ()
    """Lists and structs that are stored with more or less than the view shows."""


class _Stored(msgspec.Struct):
    status: dict[str, msgspec.Raw] | None = None


_decode = msgspec.json.Decoder(_Stored).decode
_NULL = msgspec.Raw(b"null")
NO_GAPS = StatusGaps()


def status_gaps(obj: Resource, raw: Any) -> StatusGaps:
    """`raw` is the JSON that `obj` was decoded from."""
    status = getattr(obj, "status", None)
    if not isinstance(status, msgspec.Struct):
        return NO_GAPS
    names = status.__struct_encode_fields__
    if hasattr(obj, "from_json"):
        return StatusGaps(inexact=names)
    stored, absent, inexact = _decode(raw).status or {}, [], []
    for name, value in zip(names, msgspec.structs.astuple(status), strict=True):
        is_plain = value is None or isinstance(value, str | int | float)
        if (text := stored.get(name, _NULL)) == _NULL:
            # Built-in kinds drop empty values. If one counted as absent, every pass would write it
            # again.
            if value is not None and not is_built_in(obj.__api__):
                absent.append(name)
        elif not is_plain and msgspec.json.decode(text) != to_json(value):
            inexact.append(name)
    return StatusGaps(tuple(absent), tuple(inexact))
