"""The cached objects that a pass reads.

Each view is read once, so the pass sees it as of one moment. The pass's own updates are laid over
that, so that it also sees what it has just written.
"""

from contextlib import suppress
from typing import Any, TypeVar

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.api.status_gaps import StatusGaps
from kubeshard.api.view import Dependent, View
from kubeshard.errors import DecodeError, Incomplete
from kubeshard.key import scoped
from kubeshard.reconcile.backend import Backend
from kubeshard.store.messages import decode
from kubeshard.store.workqueue.messages import INCOMPLETE, LARGEST_KEY_BYTES, Claim, Oversized

T = TypeVar("T")


class Snapshot:
    def __init__(self, claim: Claim, controller: Controller[Any], backend: Backend) -> None:
        self.key = claim.key
        self._claim = claim
        self._own_view = controller.own_view
        self._backend = backend
        self._sent = dict(zip(controller.views.values(), claim.objects, strict=True))
        self._loaded: dict[View, list[Any]] = {}
        self._by_name: dict[View, dict[str, Dependent[Any]]] = {}
        self._gaps: dict[int, StatusGaps] | None = None
        self._written: dict[str, Any] = {}
        """By UID, the objects as this pass's updates have left them."""
        self.awaited_views: list[str] = []
        """The views that were found incomplete. The key runs again once they are complete."""

    @property
    def lacks_own_object(self) -> bool:
        """True only if it is known that the key has no object of the controller's own kind."""
        return self._claim.objects[0] == []

    def cached(self, view: View) -> list[Any]:
        """The key's objects in the form in which they are cached, such as `Dependent`."""
        if view not in self._loaded:
            self._loaded[view] = view.load(self.bodies(view))
        return self._loaded[view]

    def bodies(self, view: View) -> list[bytes]:
        """The same, not decoded."""
        if isinstance(sent := self._sent[view], list):
            return sent
        if sent == INCOMPLETE:
            return self.require_complete(view, None)
        self._refuse_if_oversized(view)
        found = self._backend.read_bodies(self.key.cluster, view, self.key.name)
        return self.require_complete(view, found)

    def objects(self, view: View) -> list[Any]:
        """The key's objects as instances of the view's class, as they were before the pass."""
        cached = self.cached(view)
        return [each.obj for each in cached] if view.written or view.owned else cached

    def related(self, view: View) -> list[Any]:
        """What `ctx.related` returns."""
        objects = [each.obj for each in self.controlled(view)] if view.owned else self.objects(view)
        is_writable = self._written and (view.written or view.owned)
        return list(map(self.latest, objects) if is_writable else objects)

    def count(self, view: View) -> int:
        if view.owned:  # the cache may also hold those of an earlier owner with the same name
            return len(self.controlled(view))
        found = self._backend.count_objects(self.key.cluster, view, self.key.name)
        return self.require_complete(view, found)

    def owner(self) -> Resource | None:
        """The key's own object, in a controller that has one for each key."""
        return next(map(self.latest, self.objects(self._own_view)), None)

    def controlled(self, view: View) -> list[Dependent[Any]]:
        """Of an owned view, the objects whose controller has the UID of the key's own object."""
        cached, owner = self.cached(view), self.owner()
        return [each for each in cached if owner and each.owner_uid == owner.metadata.uid]

    def dependent(self, view: View, full_name: str) -> Dependent[Any] | None:
        """Of an owned view, the cached object of that name. It may be an earlier owner's."""
        if view not in self._by_name:
            self._by_name[view] = {each.obj.metadata.full_name: each for each in self.cached(view)}
        return self._by_name[view].get(full_name)

    def find(self, views: list[View], full_name: str) -> Resource | None:
        """The key's cached object of that name, in any of these views."""
        objects = (obj for view in views for obj in self.objects(view))
        return next((obj for obj in objects if obj.metadata.full_name == full_name), None)

    def by_name_if_read(self, view: View) -> dict[str, Resource] | None:
        """`objects` by full name, or None if that would take a call to Redis or would fail."""
        with suppress(DecodeError):
            if view in self._loaded or isinstance(self._sent[view], list):
                return {each.metadata.full_name: each for each in self.objects(view)}
        return None

    def status_gaps(self, view: View, obj: Resource) -> StatusGaps | None:
        """None unless `obj` is the very object that came from the cache."""
        if self._gaps is None:
            self._gaps = {id(each.obj): each.gaps for each in self._loaded.get(view, ())}
        return self._gaps.get(id(obj))

    def note_written(self, obj: Resource) -> None:
        self._written[obj.metadata.uid] = obj

    def was_written(self, obj: Resource) -> bool:
        return obj.metadata.uid in self._written

    def latest(self, obj: Any) -> Any:
        """The object as this pass's last update has left it."""
        return self._written.get(obj.metadata.uid, obj)

    def require_complete(self, view: View, answer: T | None) -> T:
        """Takes the backend's answer about a view, and raises `Incomplete` if there is none."""
        if answer is None:
            self.awaited_views.append(scoped(self.key.cluster, view.name))
            raise Incomplete(f"{view.source} of cluster {self.key.cluster} is not listed yet")
        return answer

    def _refuse_if_oversized(self, view: View) -> None:
        for each in decode(list[Oversized], self._claim.oversized):
            if each.view == scoped(self.key.cluster, view.name):
                raise DecodeError(
                    f"the {view.source.kind} objects of {self.key.name} take {each.size:,} bytes "
                    f"in the view of {view.controller}, and the limit for one key is "
                    f"{LARGEST_KEY_BYTES:,}. Remove some, or declare fewer fields in the view."
                )
