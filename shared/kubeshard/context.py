"""Everything that a reconcile may do, for one pass over one key."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kubeshard.attempt import Attempt
from kubeshard.dependents import Dependents
from kubeshard.key import Key, scoped
from kubeshard.merge_patch import object_patch, status_patch
from kubeshard.process.logs import log
from kubeshard.resource import Fields, Resource
from kubeshard.view import View
from kubeshard.writes import update

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

R = TypeVar("R", bound=Resource)


class Context:
    def __init__(self, attempt: Attempt) -> None:
        self.key: Key = attempt.claim.key
        self._attempt = attempt
        self._dependents = Dependents(attempt)

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structured logger that names the cluster, the controller and the key."""
        key = self.key
        return log.bind(cluster=key.cluster, controller=key.controller, key=key.name)

    def log_about(self, obj: Resource) -> "FilteringBoundLogger":
        """`log`, also naming an object, its UID and, if it is this key's dependent, its owner."""
        owned = self._view(type(obj)).owned and obj in self.related(type(obj))
        about = {obj.__kind__: obj.metadata.full_name, "uid": obj.metadata.uid}
        return self.log.bind(**about, owner=self.key.name if owned else "")

    def related(self, resource: type[R]) -> list[R]:
        """The cached objects of a declared view that belong to this key, in no particular order.

        Of an owned kind, those that the key's present object controls. Raises `Incomplete` while
        the view is being listed, and `Misfit` if one does not fit it.
        """
        attempt, view = self._attempt, self._view(resource)
        if view.owned:
            objects = [each.obj for each in attempt.controlled(view)]
        else:
            objects = attempt.cached(view)
        writable = attempt.written and (view.written or view.owned)
        return list(map(attempt.latest, objects) if writable else objects)

    def fetch(self, resource: type[R], name: str) -> R | None:
        """Reads `namespace/name` of any kind from the API server. None if it is absent."""
        body = self._attempt.cluster.read(resource.__api__, resource.__kind__, name)
        return None if body is None else msgspec.json.decode(body, type=resource)

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        """Sets status fields on the controller's own resource; None removes one.

        Returns False if nothing differed, which costs no request, or if the object is gone. If it
        has changed since it was read, nothing is written and the pass starts over.
        """
        view = self._view(type(obj))
        if not view.written:
            raise TypeError(f"controller {self.key.controller} writes only its own kind's status")
        obj = self._attempt.latest(obj)
        patch = status_patch(obj, fields)
        return bool(patch) and update(self._attempt, view, obj, {"status": patch}, status=True)

    def patch(self, obj: Resource, /, **fields: object) -> bool:
        """Like `patch_status`, for the other top-level fields of an own or owned object."""
        view, obj = self._writable(type(obj)), self._attempt.latest(obj)
        patch = object_patch(obj, fields)
        return bool(patch) and update(self._attempt, view, obj, patch)

    def create(self, resource: type[Resource], manifests: Iterable[dict[str, Any]]) -> bool:
        """Creates objects of an owned kind, adding their kind, namespace, owner and labels.

        False if some are left for later, when the key runs again. It does not run before the
        cache shows those that were created.
        """
        if not (view := self._view(resource)).owned:
            raise TypeError(f"add {resource.__name__} to the `owns` of {self.key.controller}")
        return self._dependents.create(view, manifests)

    def delete(self, objects: Iterable[Resource]) -> None:
        """Deletes exactly these own or owned objects. One that is gone or going is no error."""
        by_kind: dict[View, list[Resource]] = {}
        for obj in objects:
            by_kind.setdefault(self._writable(type(obj)), []).append(obj)
        for view, alike in by_kind.items():
            self._dependents.delete(view, alike)

    def event(
        self, obj: Resource, reason: str, message: str, *, warning: bool = False, once: bool = False
    ) -> None:
        """Records a Kubernetes Event in the background.

        Repeats are counted on one Event or, with `once`, ignored: that suits a lasting state.
        """
        self._attempt.event(obj, reason, message, warning=warning, once=once)

    def put(self, result: Fields | None) -> None:
        """Keeps a value for this key in Redis when the pass ends, or with None drops it.

        It can be lost, and the key then runs again.
        """
        controller = self._attempt.controller
        if result is not None and type(result) is not controller.result:
            raise TypeError(f"give controller {controller.name} `result={type(result).__name__}`")
        value = b"" if result is None else msgspec.msgpack.encode(result)
        self._attempt.result = scoped(self.key.cluster, controller.own_view.name), value

    def again_after(self, seconds: float) -> None:
        """Runs this key again after that long, changed or not. The earliest request wins."""
        self._attempt.again_after(seconds)

    def _view(self, resource: type[Resource]) -> View:
        if (view := self._attempt.controller.views.get(resource)) is None:
            raise TypeError(
                f"controller {self.key.controller} does not watch {resource.__name__}: "
                "add it to `watches` or `owns`"
            )
        return view

    def _writable(self, resource: type[Resource]) -> View:
        if not ((view := self._view(resource)).written or view.owned):
            raise TypeError(f"controller {self.key.controller} only watches {resource.__name__}")
        return view
