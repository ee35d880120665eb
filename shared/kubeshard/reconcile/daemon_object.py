"""The object of one daemon, and the calls that the daemon makes about it.

A daemon may run for months, so it cannot have one snapshot and one deadline as a pass does. Each of
its calls is therefore a short pass of its own, over the latest version of the object.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from kubeshard.api.resource import Resource, decode_head
from kubeshard.api.view import View
from kubeshard.errors import ApiError
from kubeshard.key import Key
from kubeshard.reconcile.context import Context
from kubeshard.reconcile.current_pass import Dependencies, Pass
from kubeshard.store.workqueue.messages import NOT_SENT, Claim

S = TypeVar("S", bound=msgspec.Struct)

_MOST_TRIES = 5


class Version(NamedTuple):
    body: bytes
    """As it is cached."""
    obj: Resource

    @classmethod
    def of(cls, view: View, body: bytes) -> "Version":
        """Raises `DecodeError` if the object does not fit the view."""
        [loaded] = view.load([body])
        return cls(body, loaded.obj if view.written else loaded)

    def is_later_than(self, other: "Version") -> bool:
        own, others = self.obj.metadata.resource_version, other.obj.metadata.resource_version
        return own.isdecimal() and others.isdecimal() and int(own) > int(others)


class DaemonObject:
    __slots__ = ("_dependencies", "_live", "_may_be_behind", "_token", "cached", "key")

    def __init__(self, key: Key, token: int, cached: Version, dependencies: Dependencies) -> None:
        self.key = key
        self.cached = cached
        self._token = token
        self._dependencies = dependencies
        self._live: Version | None = None
        """What the API server last said of the object. The cache shows that a moment later."""
        self._may_be_behind = True
        """A write may have landed that neither shows: one that failed, or one by the daemon's last
        worker. Comparing a patch with them could then skip a write that is needed."""

    @property
    def latest(self) -> Version:
        live = self._live
        return live if live and live.is_later_than(self.cached) else self.cached

    def note_cached(self, cached: Version) -> None:
        if self.cached.is_later_than(cached):
            # etcd has been restored from a backup. `_live` would hide the changes that follow.
            self._live, self._may_be_behind = None, True
        self.cached = cached

    def context(self) -> Context:
        """For one call."""
        return _OneCall(self._pass(), self)

    def update(self, write: Callable[[Context], bool]) -> bool:
        """Calls `write` with the latest version, and again if somebody else has come between.

        A pass would start over instead, but a daemon has nothing to start over from.
        """
        tries = 0
        while True:
            if self._may_be_behind and not self._read_live():
                return False
            current, tries = self._pass(), tries + 1
            try:
                has_changed = write(Context(current))
            except Exception as error:
                self._may_be_behind = True
                is_conflict = isinstance(error, ApiError) and error.reason == "Conflict"
                if not is_conflict or tries == _MOST_TRIES:
                    raise
                continue
            if (sent := current.update_log.updates) and sent[-1].reply:
                self._note_live(current.controller.own_view, sent[-1].reply)
            return has_changed

    def _pass(self) -> Pass:
        controller = self._dependencies.controllers[self.key.controller]
        objects: list[Any] = [[self.latest.body], *[NOT_SENT] * (len(controller.views) - 1)]
        current = Pass(Claim.unqueued(self.key, objects, str(self._token)), self._dependencies)
        # The daemon may pass any older version of its object to a call. This one counts.
        current.snapshot.note_written(*current.snapshot.objects(controller.own_view))
        return current

    def _read_live(self) -> bool:
        """False if the object is gone."""
        current = self._pass()
        view = current.controller.own_view
        raw = current.clusters.of(view).read(*view.source[:2], self.key.name)
        if raw is None or decode_head(raw).metadata.uid != self.cached.obj.metadata.uid:
            return False
        self._note_live(view, raw)
        self._may_be_behind = False
        return True

    def _note_live(self, view: View, raw: bytes) -> None:
        self._live = Version.of(view, view.entry(decode_head(raw), msgspec.Raw(raw)).body)


class _OneCall(Context):
    def __init__(self, current: Pass, subject: DaemonObject) -> None:
        super().__init__(current)
        self._subject = subject

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        return self._write(obj, partial(_apply, Context.patch_status, obj, fields))

    def patch(self, obj: Resource, /, **fields: object) -> bool:
        return self._write(obj, partial(_apply, Context.patch, obj, fields))

    def recall(self, shape: type[S], name: str | None = None) -> S | None:
        """With a name it asks Redis. Without, it would look in the claim, which has no record."""
        return super().recall(shape, name or self.key.name)

    def _write(self, obj: Resource, write: Callable[[Context], bool]) -> bool:
        if obj.metadata.uid == self._subject.cached.obj.metadata.uid:
            return self._subject.update(write)
        # Nothing waits for the cache to show a daemon's writes, so `obj` may lack an earlier one.
        # Comparing the patch with that could skip a write that is needed.
        if live := self.fetch(self._writable(type(obj)).resource, obj.metadata.full_name):
            self._pass.snapshot.note_written(live)
        return write(self)


def _apply(
    method: Callable[..., bool], obj: Resource, fields: dict[str, object], ctx: Context
) -> bool:
    return method(ctx, obj, **fields)
