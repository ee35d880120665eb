"""Tells which stored item each item of a new list stands for.

A merge patch replaces a list whole, while a view sees only some fields of each item. The other
fields can be written back only if it is known which item they belong to.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import zip_longest
from typing import Any

import msgspec

KEY_FIELDS = (
    *("uid", "name", "id", "type", "key", "ip", "mountPath", "devicePath"),
    *("containerPort", "port", "topologyKey"),
)
"""What identifies the items of Kubernetes' lists. The first that an item has is its key."""

_canonical = msgspec.json.Encoder(order="sorted").encode


class Pairing:
    """Matches the items of `wanted`, the caller's new list, to those of `stored`, the server's.

    `seen` is `stored` as the view shows it, item for item. All three are JSON. `untouched` are the
    positions in `wanted` where the caller passed back the very object that it had read. Unchanged
    items are paired first, and then edited ones by their key fields.
    """

    def __init__(
        self, seen: list[Any], stored: list[Any], wanted: list[Any], untouched: Collection[int]
    ) -> None:
        self._seen, self._stored, self._wanted = seen, stored, wanted
        self.pairs: dict[int, int] = {}
        """From a position in `wanted` to one in `stored`."""
        self._pair_unchanged(untouched)
        self._unpair_lookalikes(untouched)
        self._pair_by(self.added(), lambda item: key_fields(item)[:1], seen)
        # A volume can be mounted twice, so one key is not always enough.
        self._pair_by(self.added(), key_fields, stored)

    def added(self) -> list[int]:
        return [new for new in range(len(self._wanted)) if new not in self.pairs]

    def removed(self) -> list[int]:
        return sorted(set(range(len(self._stored))) - set(self.pairs.values()))

    def pair_partial(self, positions: Iterable[int]) -> None:
        """For items that name only some fields: each finds the one item that agrees with it."""
        unpaired = [
            new for new in positions if new not in self.pairs and new not in self._ambiguous
        ]
        self._pair_by(unpaired, _plain_fields, self._seen)

    def _pair_unchanged(self, untouched: Collection[int]) -> None:
        olds = _grouped(range(len(self._seen)), lambda old: _canonical(self._seen[old]))
        news = _grouped(self.added(), lambda new: _canonical(self._wanted[new]))
        for text, alike in news.items():
            candidates = olds.get(text, [])
            # Several stored items may look the same in the view and differ in undeclared fields. If
            # the caller has removed some of them we cannot tell which, so none is paired.
            if len(alike) >= len(candidates) or _are_equal(self._stored[c] for c in candidates):
                places = set(candidates)
                likeliest = sorted(alike, key=lambda new: (new not in untouched, new not in places))
                self.pairs.update(zip(sorted(likeliest[: len(places)]), candidates, strict=False))

    def _unpair_lookalikes(self, untouched: Collection[int]) -> None:
        """Undoes pairs that may be a coincidence.

        Among items with the same key, or with none, an edit can make one equal to another, and so
        look like a move. Such a pair is trusted only if the caller has just added items, just
        removed some, or passed back the very object.
        """
        self._ambiguous: set[int] = set()
        olds = _grouped(range(len(self._seen)), partial(_identity, self._seen))
        for key, news in _grouped(
            range(len(self._wanted)), partial(_identity, self._wanted)
        ).items():
            places, paired = olds.get(key, []), sum(new in self.pairs for new in news)
            if len(news) != len(places) and paired == min(len(news), len(places)):
                continue
            for new, place in zip_longest(news, places):
                if self.pairs.get(new, place) != place and new not in untouched:
                    del self.pairs[new]
                    self._ambiguous.add(new)

    def _pair_by(
        self, positions: list[int], choose: Callable[[Any], tuple[str, ...]], among: list[Any]
    ) -> None:
        """Pairs a new and a stored item if no others share their values in the `choose` fields."""
        by_fields = _grouped(positions, lambda new: choose(self._wanted[new]))
        by_fields.pop((), None)
        for fields, alike in by_fields.items():
            olds = _grouped(self.removed(), partial(_values, among, fields))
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


def key_fields(item: Any) -> tuple[str, ...]:
    return tuple(name for name in KEY_FIELDS if isinstance(item, dict) and item.get(name))


def _identity(items: list[Any], position: int) -> bytes:
    return _values(items, key_fields(items[position])[:1], position)


def _plain_fields(item: dict[str, Any]) -> tuple[str, ...]:
    return tuple(sorted(name for name in item if isinstance(item[name], str | int | float)))


def _values(items: list[Any], fields: tuple[str, ...], position: int) -> bytes:
    item = items[position]
    return _canonical([item.get(name) for name in fields] if isinstance(item, dict) else None)
