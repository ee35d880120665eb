"""Slows a key that keeps triggering itself, as when each pass writes the time into its status.

The watch event that a pass's own update causes is called its echo. A streak is a series of passes
that were each triggered by an echo and each updated something again. Once a streak reaches
`_SLOWED_FROM`, echoes no longer enqueue the key. Its timer, its backoff and anybody else's changes
still do. The streak ends with the first pass that updates nothing.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from kubeshard.api.applied import ANNOTATION
from kubeshard.api.fingerprint import fingerprint
from kubeshard.api.json_paths import differs_elsewhere, leaf_paths, value_at
from kubeshard.api.resource import decode_head
from kubeshard.api.shapes import to_json
from kubeshard.api.view import View
from kubeshard.key import scoped
from kubeshard.log import log
from kubeshard.reconcile.current_pass import Pass
from kubeshard.reconcile.update_log import Update
from kubeshard.store.workqueue.messages import IgnoredEcho, Streak

_SLOWED_FROM = 12
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 60
_MOST_NAMED = 5


class _History(msgspec.Struct, array_like=True):
    length: int = 0
    values: dict[str, str] = {}
    """A fingerprint of each written field, so that the warning can name those that change."""


def slow_if_self_waking(current: Pass) -> Streak | None:
    """Call it after a pass. Returns the key's new streak, if any, and may set its delay."""
    claim, stored = current.claim, current.claim.streak_history
    if not (claim.is_echo or stored):
        return None
    if not (updates := [each for each in current.update_log.updates if each.views and each.reply]):
        return None
    before = msgspec.msgpack.decode(stored, type=_History) if stored else _History()
    history = _History(before.length + (claim.is_echo or before.length >= _SLOWED_FROM))
    if history.length < _SLOWED_FROM:
        history.values = _values(updates) if history.length == _SLOWED_FROM - 1 else {}
        return Streak(msgspec.msgpack.encode(history), [])
    if history.length == _SLOWED_FROM:
        _warn(current, _values(updates), before.values)
    # The controller may rely on echoes to work through many steps. So the key still runs again,
    # after a pause that doubles each time.
    if not current.schedule.is_set:
        doublings = min(history.length - _SLOWED_FROM, 20)
        current.schedule.again_after(min(_LONGEST_PAUSE, _FIRST_PAUSE * 2**doublings))
    return Streak(msgspec.msgpack.encode(history), _ignored(current, updates))


def _ignored(current: Pass, updates: list[Update]) -> list[IgnoredEcho]:
    """The echoes to ignore: the updated objects, as the cache will show them.

    If a reply also shows somebody else's edit, none is ignored, since that edit must run the key.
    """
    by_object: dict[tuple[View, str], list[Update]] = {}
    for update in updates:
        for view in update.views:
            by_object.setdefault((view, update.name), []).append(update)
    ignored, snapshot_of = [], cache(current.snapshot.by_name_if_read)
    for (view, name), alike in by_object.items():
        if (snapshot := snapshot_of(view)) is None:
            return []
        if (read := snapshot.get(name)) is None:
            continue  # it is not among this key's objects, so it has no echo here
        reply = alike[-1].reply
        entry = view.entry(decode_head(reply), msgspec.Raw(reply))
        written = [path for each in alike for path in leaf_paths(_as_sent(each))]
        if entry.problem or differs_elsewhere(read, view.from_json(reply), written):
            return []
        ignored.append(
            IgnoredEcho(scoped(current.claim.key.cluster, view.name), name, entry.digest)
        )
    return ignored


def _values(updates: list[Update]) -> dict[str, str]:
    return {
        # Not even a digest of a Secret's value may reach Redis.
        field: "" if update.views[0].is_secret else fingerprint(repr(value))
        for update in updates
        for field, value in _fields(update)
    }


def _fields(update: Update) -> Iterator[tuple[str, Any]]:
    body = _as_sent(update)
    for path in leaf_paths(body):
        if path[-1] != ANNOTATION:
            yield f"{'.'.join(path)} of {update.views[0].source.kind}", value_at(body, path)


def _as_sent(update: Update) -> Any:
    return to_json(update.body)


def _warn(current: Pass, values: dict[str, str], earlier: dict[str, str]) -> None:
    changing = [field for field, value in values.items() if earlier.get(field) != value]
    cluster, controller, name = current.claim.key
    log.warning(
        f"the key keeps waking itself by writing {', '.join((changing or [*values])[:_MOST_NAMED])}"
        ", so those writes no longer wake it. Its `again_after` still holds. If this is a long "
        "chain of steps that must stay fast, call ctx.again_after(0) in each.",
        cluster=cluster,
        controller=controller,
        key=name,
    )
