"""Tells which stored item each item of a new list stands for.

A merge patch replaces a list whole, while a view sees only some fields of each item. The other
fields can be written back only if it is known which item they belong to.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import msgspec

KEY_FIELDS = (
    *("uid", "name", "id", "type", "key", "ip", "mountPath", "devicePath"),
    *("containerPort", "port", "topologyKey"),
)
"""What identifies the items of Kubernetes' lists. The first that an item has is its key."""

_canonical = msgspec.json.Encoder(order="sorted").encode


class Pairing:
    """All three lists are JSON. `seen` is how the view shows `stored`, item for item."""

    def __init__(self, seen: list[Any], stored: list[Any], wanted: list[Any]) -> None:
        self._seen, self._stored, self._wanted = seen, stored, wanted
        self.pairs: dict[int, int] = {}
        """From a position in `wanted` to one in `stored`."""
        self._pair_unchanged()
        self._pair_by(self.added(), _key_field)

    def added(self) -> list[int]:
        return [new for new in range(len(self._wanted)) if new not in self.pairs]

    def removed(self) -> list[int]:
        return sorted(set(range(len(self._stored))) - set(self.pairs.values()))

    def pair_partial(self, positions: Iterable[int]) -> None:
        """For items that name only some fields: each finds the one item that agrees with it."""
        self._pair_by([new for new in positions if new not in self.pairs], _plain_fields)

    def _pair_unchanged(self) -> None:
        olds = _grouped(range(len(self._seen)), lambda old: _canonical(self._seen[old]))
        news = _grouped(self.added(), lambda new: _canonical(self._wanted[new]))
        for text, alike in news.items():
            candidates = olds.get(text, [])
            # If some of these go, and they differ where the view cannot see, it is unknown which.
            if len(alike) >= len(candidates) or _are_equal(self._stored[c] for c in candidates):
                self.pairs.update(zip(alike, candidates, strict=False))

    def _pair_by(self, positions: list[int], choose: Callable[[Any], Hashable]) -> None:
        """Pairs the items that alone have their values in the fields that `choose` gives."""
        by_fields = _grouped(positions, lambda new: choose(self._wanted[new]))
        by_fields.pop(None, None)
        for fields, alike in by_fields.items():
            olds = _grouped(self.removed(), partial(_values, self._seen, fields))
            for values, news in _grouped(alike, partial(_values, self._wanted, fields)).items():
                if len(news) == len(olds.get(values, ())) == 1:
                    self.pairs[news[0]] = olds[values][0]


def _grouped(positions: Iterable[int], key: Callable[[int], Any]) -> dict[Any, list[int]]:
    groups = defaultdict(list)
    for position in positions:
        groups[key(position)].append(position)
    return groups


def _are_equal(items: Iterable[Any]) -> bool:
    return len(set(map(_canonical, items))) <= 1


def _key_field(item: Any) -> tuple[str] | None:
    present = (name for name in KEY_FIELDS if isinstance(item, dict) and item.get(name))
    return next(((name,) for name in present), None)


def _plain_fields(item: dict[str, Any]) -> tuple[str, ...]:
    return tuple(sorted(name for name in item if isinstance(item[name], str | int | float)))


def _values(items: list[Any], fields: tuple[str, ...], position: int) -> bytes:
    item = items[position]
    return _canonical([item.get(name) for name in fields] if isinstance(item, dict) else None)
