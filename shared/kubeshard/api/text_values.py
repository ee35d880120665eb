"""Lets msgspec read and write a `Quantity` as text. msgspec calls these only for unknown types.

`Quantity` is imported late, since its arithmetic is slow to import and most views hold none.
"""

from typing import Any

import msgspec


def to_text(value: object) -> str:
    """The `enc_hook` for anything that may hold an author's values."""
    from kubeshard.api.quantity import Quantity

    if isinstance(value, Quantity):
        return str(value)
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


def from_text(declared: type, value: Any) -> Any:
    """The `dec_hook` for an author's types. msgspec refuses a result of another type."""
    from kubeshard.api.quantity import Quantity

    is_quantity = declared is Quantity and type(value) in (str, int, float)
    return Quantity.parse(value) if is_quantity else value


encode_json = msgspec.json.Encoder(enc_hook=to_text).encode
encode_msgpack = msgspec.msgpack.Encoder(enc_hook=to_text).encode
