"""Finds keys by a part of their name, or of the name of an object that belongs to them.

No index is kept for this, since every event would have to pay for it. So a search scans what Redis
holds anyway. It does that for a limited time, and says where to go on from.
"""

import re
import time
from collections.abc import Iterator
from itertools import chain, takewhile
from typing import NamedTuple

from kubeshard.api.view import ASKED, SHARED
from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.connection import Store
from kubeshard.store.inspection.messages import MOST_HITS, Hit, SearchPage
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_LIST_VIEWS = Script("inspection.list_views", runs_when_full=True)
_SEARCH = Script("inspection.search", runs_when_full=True)
_PLACES_AT_ONCE = 100


class Position(NamedTuple):
    place: int = 0
    cursor: int = 0


class Results(NamedTuple):
    hits: dict[Key, Hit]
    has_too_many: bool
    rest: Position | None
    """Set if the time ran out before all was searched."""


def search(store: Store, text: str, start: Position, seconds: float) -> Results:
    """Case does not matter. Exact matches come first, then other keys, then objects."""
    give_up_at, places = time.monotonic() + seconds, _places(store)
    steps = _steps(store, places, start, pattern=_pattern(text))
    hits: dict[Key, Hit] = {}
    for found, _ in () if any(start) else _steps(store, places, start, name=text):
        _add(hits, found)
    for found, rest in steps:
        _add(hits, found)
        if len(hits) > MOST_HITS or len(found) > MOST_HITS:
            return Results(dict(list(hits.items())[:MOST_HITS]), True, None)
        if time.monotonic() > give_up_at and rest.place < len(places):
            return Results(hits, False, rest)
    return Results(hits, False, None)


def _add(hits: dict[Key, Hit], found: list[Hit]) -> None:
    for each in sorted(found):
        hits.setdefault(Key.parse(each.key), each)


def _places(store: Store) -> list[str]:
    """Every subqueue, and then every view of a controller."""
    found, _ = store.ask_all(lambda each: decode(list[str], each.run(_LIST_VIEWS)))
    subqueues, views = set(), []
    for view in chain.from_iterable(found):
        cluster, name = view.split(SEPARATOR)
        if (controller := name.partition("/")[0]) not in (SHARED, ASKED):
            subqueues.add(scoped(cluster, controller))
            views.append(view)
    return sorted(subqueues) + sorted(views)


def _steps(
    store: Store, places: list[str], start: Position, **wanted: str
) -> Iterator[tuple[list[Hit], Position]]:
    """The hits of each call to Redis, and where the next call begins."""
    place, cursor = start
    while upcoming := places[place : place + _PLACES_AT_ONCE]:
        partition = store.of(upcoming[0])
        batch = list(takewhile(lambda each: store.of(each) is partition, upcoming))  # noqa: B023
        page = decode(
            SearchPage, partition.run(_SEARCH, places=batch, cursor=str(cursor), **wanted)
        )
        place, cursor = place + page.finished, int(page.cursor)
        yield page.hits, Position(place, cursor)


def _pattern(text: str) -> str:
    """For Redis's MATCH, which knows no flag for ignoring case."""
    literal = re.sub(r"[\\*?[\]]", r"\\\g<0>", text)
    return "*" + re.sub("[A-Za-z]", lambda m: f"[{m[0].lower()}{m[0].upper()}]", literal) + "*"
