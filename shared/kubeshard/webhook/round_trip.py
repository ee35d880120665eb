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


def restored(converted: Patch, loss: Loss, complete: Patch) -> Patch:
    """`complete` is `converted` before its empty defaults were left out."""
    merged: Patch = _merge(loss.returned, loss.original, converted, complete)
    return merged


def _only_in(one: Patch, other: Patch) -> Patch:
    """Lists are kept whole, since their items have to be recognised later."""
    return {
        name: _only_in(value, other[name]) if _all_are(dict, value, other.get(name)) else value
        for name, value in one.items()
        if value != other.get(name, _ABSENT)
    }


def _merge(returned: Any, original: Any, now: Any, complete: Any) -> Any:
    if now == returned:
        return original
    if original == returned:
        return now
    if isinstance(returned, dict) and not isinstance(complete, dict):
        return now  # the edit has removed this part, and its lost fields go with it
    # A conversion leaves out an object or a list that is empty in its version. That says nothing of
    # the contents that the version could not show.
    for kind in (dict, list):
        if returned is _ABSENT and _all_are(kind, original, now):
            returned = kind()
        if now is _ABSENT and _all_are(kind, original, returned):
            return _merge(returned, original, kind(), complete) or _ABSENT
    if _all_are(dict, returned, original, now):
        sides = returned, original, now, complete
        merged = {
            name: _merge(*(each.get(name, _ABSENT) for each in sides)) for name in now | original
        }
        return {name: value for name, value in merged.items() if value is not _ABSENT}
    if _all_are(list, returned, original, now):
        return _merge_items(returned, original, now, complete)
    return now


def _merge_items(
    returned: list[Any], original: list[Any], now: list[Any], complete: list[Any]
) -> list[Any]:
    """An item that has stayed gets its lost fields back, and items that were lost whole return."""
    # No edit lies between these two, so an item whose key differs has only lost that key's value.
    sources, by_order = _pairs(original, returned)
    sources |= by_order
    stayed, by_order = _pairs(returned, now)
    for new, old in by_order.items():
        if not (key_fields(now[new]) and key_fields(returned[old])):
            stayed[new] = old
    merged = list(now)
    for new, old in stayed.items():
        if old in sources:
            merged[new] = _merge(returned[old], original[sources[old]], now[new], complete[new])
    shown = set(sources.values())
    lost = [item for at, item in enumerate(original) if at not in shown]
    added_again = set(_pairs(lost, now)[0].values())
    return merged + [item for at, item in enumerate(lost) if at not in added_again]


def _pairs(before: list[Any], after: list[Any]) -> tuple[dict[int, int], dict[int, int]]:
    """The items that are recognised by a key such as `name`, and the others by their order.

    Each maps a position in `after` to one in `before`.
    """
    pairing = Pairing(before, before, after, ())
    added, removed = pairing.added(), pairing.removed()
    by_order = dict(zip(added, removed, strict=True)) if len(added) == len(removed) else {}
    return pairing.pairs, by_order


def _all_are(kind: type, *values: object) -> bool:
    return all(isinstance(value, kind) for value in values)
