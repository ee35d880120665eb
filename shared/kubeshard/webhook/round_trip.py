"""Keeps the fields that one version of an object has and another has no place for.

A conversion is followed at once by the conversion back. Whatever then differs from the original is
the *loss*, which travels with the converted object. When that is really converted back, perhaps
after an edit, a three-way merge restores the loss wherever the edit has not touched it.
"""

from typing import Any

import msgspec

from kubeshard.api.json_paths import Patch
from kubeshard.reconcile.list_items import Pairing, key_fields

_ABSENT: Any = object()


class Loss(msgspec.Struct):
    """Both sides leave out the fields in which they agree."""

    original: Patch
    returned: Patch
    """What the round trip made of the original."""


def loss_between(original: Patch, returned: Patch) -> Loss | None:
    if original == returned:
        return None
    return Loss(_only_in(original, returned), _only_in(returned, original))


def restored(converted: Patch, loss: Loss) -> Patch:
    merged: Patch = _merge(loss.returned, loss.original, converted)
    return merged


def _only_in(one: Patch, other: Patch) -> Patch:
    """Lists are kept whole, since their items have to be recognised later."""
    return {
        name: _only_in(value, other[name]) if _all_are(dict, value, other.get(name)) else value
        for name, value in one.items()
        if value != other.get(name, _ABSENT)
    }


def _merge(returned: Any, original: Any, now: Any) -> Any:
    if now == returned:
        return original
    if original == returned:
        return now
    # A conversion leaves out an object or a list that is empty in its version. That says nothing of
    # the contents that the version could not show.
    for kind in (dict, list):
        if returned is _ABSENT and _all_are(kind, original, now):
            returned = kind()
        if now is _ABSENT and _all_are(kind, original, returned):
            return _merge(returned, original, kind()) or _ABSENT
    if _all_are(dict, returned, original, now):
        merged = {
            name: _merge(*(each.get(name, _ABSENT) for each in (returned, original, now)))
            for name in now | original
        }
        return {name: value for name, value in merged.items() if value is not _ABSENT}
    if _all_are(list, returned, original, now):
        return _merge_items(returned, original, now)
    return now


def _merge_items(returned: list[Any], original: list[Any], now: list[Any]) -> list[Any]:
    """An item that has stayed gets its lost fields back, and items that were lost whole return."""
    sources = _pairs(original, returned)
    merged = list(now)
    for new, old in _pairs(returned, now).items():
        if old in sources:
            merged[new] = _merge(returned[old], original[sources[old]], now[new])
    shown = set(sources.values())
    lost = [item for at, item in enumerate(original) if at not in shown]
    added_again = set(_pairs(lost, now, by_order=False).values())
    return merged + [item for at, item in enumerate(lost) if at not in added_again]


def _pairs(before: list[Any], after: list[Any], *, by_order: bool = True) -> dict[int, int]:
    """From a position in `after` to that of the same item in `before`."""
    pairing = Pairing(before, before, after, ())
    added, removed = pairing.added(), pairing.removed()
    if not by_order or len(added) != len(removed):
        return pairing.pairs
    # Items with no key, such as `name`, can only be recognised by their order.
    return pairing.pairs | {
        new: old
        for new, old in zip(added, removed, strict=True)
        if not (key_fields(after[new]) and key_fields(before[old]))
    }


def _all_are(kind: type, *values: object) -> bool:
    return all(isinstance(value, kind) for value in values)
