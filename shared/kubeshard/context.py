"""Everything that a reconcile may do, for one pass over one key."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from kubeshard import key_records
from kubeshard.attempt import Attempt
from kubeshard.client import Client, Manifest, require_namespace
from kubeshard.decoding import decoder_of
from kubeshard.dependents import Dependents
from kubeshard.fingerprint import shape_of
from kubeshard.key import Key
from kubeshard.process.logs import log
from kubeshard.resource import Resource, is_named
from kubeshard.selector import LabelSelector, Selector, canonical
from kubeshard.store.clock import redis_time
from kubeshard.store.installation import is_first
from kubeshard.store.limit import Limit
from kubeshard.store.queue import BACKGROUND, FRESH, OUTSIDE
from kubeshard.updates import Updates
from kubeshard.view import View
from kubeshard.watched import Scope, Watched

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

R = TypeVar("R", bound=Resource)
S = TypeVar("S", bound=msgspec.Struct)

_WAKE_AT_ONCE = 500


class Context:
    def __init__(self, attempt: Attempt) -> None:
        self.key: Key = attempt.claim.key
        self._attempt = attempt
        self._dependents = Dependents(attempt)
        self._updates = Updates(attempt)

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
            objects = attempt.objects(view)
        writable = attempt.written and (view.written or view.owned)
        return list(map(attempt.latest, objects) if writable else objects)

    def one(self, resource: type[R], name: str | None = None) -> R | None:
        """The related object of that `name` or `namespace/name`, or without a name any."""
        return next((obj for obj in self.related(resource) if is_named(obj, name)), None)

    def count(self, resource: type[Resource]) -> int:
        """How many objects `related` would give. Those of a watched kind are not read."""
        if (view := self._view(resource)).owned:  # the cache may hold an earlier owner's too
            return len(self._attempt.controlled(view))
        return int(self._attempt.read(view, self.key.name, "HLEN"))

    def watch(
        self,
        resource: type[R],
        selector: str | LabelSelector | None = "",
        *,
        namespaces: str | Iterable[str] | None = None,
        names: str | Iterable[str] | None = None,
        api: str = "",
        kind: str = "",
        wakes: tuple[str, str] | None = None,
    ) -> Watched[R]:
        """Objects that are chosen at run time. Reading them makes each change wake this key.

        `namespaces` and `names` narrow the choice, each if it is given: an empty list chooses
        nothing. `api` and `kind` replace the view's own. With `wakes`, a controller and a prefix,
        each change wakes the key `prefix + full_name` there, and this one only if an object comes
        or goes.
        """
        if resource not in self._attempt.controller.asks:
            raise TypeError(f"add {resource.__name__} to the `asks` of {self.key.controller}")
        if wakes:
            self._require_controller(wakes[0])
        scope = Scope(
            shape_of(resource),
            api or resource.__api__,
            kind or resource.__kind__,
            canonical(selector) if isinstance(selector, str) else str(Selector.parse(selector)),
            None if namespaces is None else tuple(sorted(set(_texts(namespaces)))),
            None if names is None else tuple(sorted(set(_texts(names)))),
            wakes,
        )
        return Watched(self._attempt, resource, scope)

    def client(self, cluster: str | None = None) -> Client:
        """For what the other calls do not cover: any kind, in this cluster or in another."""
        return Client(self._attempt, self._attempt.cluster_named(cluster or self.key.cluster))

    def fetch(self, resource: type[R], name: str) -> R | None:
        """Reads `namespace/name` of any kind from the API server. None if it is absent."""
        cluster, kind = self._attempt.cluster, (resource.__api__, resource.__kind__)
        require_namespace(cluster.discovery.find(*kind), name)
        body = cluster.read(*kind, name)
        return None if body is None else decoder_of(resource)(body)

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        """Sets status fields on the controller's own resource; None removes one.

        Returns False if nothing differed, which costs no request, or if the object is gone. If
        somebody has changed these fields since they were read, the pass starts over. It also does
        if the rest of the view has changed, unless the pass has been `outside`.
        """
        view = self._view(type(obj))
        if not view.written:
            raise TypeError(f"controller {self.key.controller} writes only its own kind's status")
        return self._updates.send(view, obj, fields, status=True)

    def patch(self, obj: Resource, /, **fields: object) -> bool:
        """Like `patch_status`, for the other top-level fields of an own or owned object.

        A struct states all of its fields. A dictionary in its place changes only its own keys.
        """
        return self._updates.send(self._writable(type(obj)), obj, fields)

    def add_finalizer(self, obj: Resource) -> None:
        """Puts the controller's own on an object, unless it has it or is being deleted."""
        name, metadata = self._finalizer_of(obj)
        if name not in metadata.finalizers and not metadata.deletion_timestamp:
            self._set_finalizers(obj, [*metadata.finalizers, name])

    def remove_finalizer(self, obj: Resource) -> None:
        name, metadata = self._finalizer_of(obj)
        if name in metadata.finalizers:
            self._set_finalizers(obj, [each for each in metadata.finalizers if each != name])

    def create(self, resource: type[Resource], manifests: Manifest | Iterable[Manifest]) -> bool:
        """Creates objects of an owned kind, adding their kind, namespace, owner and labels.

        False if some are left for later, when the key runs again. It does not run before the
        cache shows those that were created. While the owner is being deleted, nothing is created
        unless it still has this controller's finalizer.
        """
        several = [manifests] if isinstance(manifests, dict) else manifests
        return self._dependents.create(self._owned(resource), several)

    def apply(self, resource: type[R], manifest: Manifest) -> R | None:
        """Server-side apply of an owned object, completed as by `create`. Returns the object.

        No request is sent while the manifest is the same and nobody has changed its fields. None
        while the name is held by one that is terminating, or by an earlier owner's.
        """
        return cast("R | None", self._dependents.apply(self._owned(resource), manifest))

    def delete(self, objects: Resource | Iterable[Resource]) -> None:
        """Deletes exactly these own or owned objects. One that is gone or going is no error."""
        by_kind: dict[View, list[Resource]] = {}
        for obj in [objects] if isinstance(objects, Resource) else objects:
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

    def put(self, record: msgspec.Struct | None, *, precious: bool = False) -> None:
        """Keeps a record for this key in Redis, or with None drops it.

        It is stored before the pass's next write, `wake` or `outside`, or when the pass ends. If
        the key is one object's, it goes with that object.

        It can be lost, and the key then runs again. Of a `precious` one, such as a purchase that is
        on no object yet, this worker holds a copy until it is replaced, and puts that back if
        Redis loses it.
        """
        key_records.put(self._attempt, record, precious=precious)

    def recall(self, shape: type[S], name: str | None = None) -> S | None:
        """What an earlier pass of this key, or of the named key, has put. None proves nothing."""
        return key_records.recall(self._attempt, shape, name)

    def recall_all(self, shape: type[S]) -> dict[str, S]:
        """By key, the records of that type in this cluster."""
        return key_records.recall_all(self._attempt, shape)

    def wake(self, controller: str, names: str | Iterable[str], *, urgent: bool = True) -> None:
        """Runs keys of this cluster. Those that are not urgent let fresh changes go first."""
        self._require_controller(controller)
        keys = (Key(self.key.cluster, controller, name) for name in _texts(names))
        while batch := list(islice(keys, _WAKE_AT_ONCE)):
            self._attempt.fence(wake=batch, priority=FRESH if urgent else BACKGROUND)

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Goes around a call to a service other than Kubernetes.

        It raises if another worker may have the key by now, and a slow call holds up no other key.
        """
        self._attempt.fence()
        self._attempt.went_outside = True
        with self._attempt.waiting_on(OUTSIDE):
            yield

    @property
    def after_stray(self) -> bool:
        """True if what the key's record says of other services should be checked again.

        That is so after a deploy or a `requeue`, and if a pass that had lost its lease went
        `outside`.
        """
        return bool(self._attempt.claim.after_stray)

    def limit(self, name: str, per: Mapping[float, int]) -> Limit:
        """A rate limit that all workers share: `{60: 250}` is 250 requests in any minute."""
        return Limit(self._attempt.queue.store, name, per)

    def again_after(self, seconds: float) -> None:
        """Runs this key again after that long, changed or not. The earliest request wins."""
        self._attempt.again_after(seconds)

    def now(self) -> float:
        """Redis's time, in seconds since 1970. Use it for a time that another worker will read."""
        return redis_time(self._attempt.queue.store)

    def is_first_installation(self) -> bool:
        """False if an earlier installation serves this controller in this cluster too.

        It is also false for the few seconds that it takes to find out. Ask before doing what must
        not be done twice, such as a purchase, and use `again_after` to ask again.
        """
        return is_first(self._attempt.queue.store, self.key.cluster, self.key.controller)

    @property
    def clusters(self) -> list[str]:
        """The names of the clusters that this worker serves, for `client`."""
        return sorted(self._attempt.clusters)

    def _finalizer_of(self, obj: Resource) -> tuple[str, Any]:
        controller = self._attempt.controller
        if not controller.finalizer or type(obj) is not controller.resource:
            raise TypeError(f"controller {controller.name} has no `finalizer` for {obj.__kind__}")
        return controller.finalizer, self._attempt.latest(obj).metadata

    def _set_finalizers(self, obj: Resource, names: list[str]) -> None:
        self.patch(self._attempt.latest(obj), metadata={"finalizers": names})

    def _require_controller(self, name: str) -> None:
        """A worker may have only some of the controllers, so Redis is asked about the others."""
        attempt = self._attempt
        if name not in attempt.controllers and not attempt.queue.is_watched(self.key.cluster, name):
            raise TypeError(f"there is no controller {name!r} to wake: no producer has it")

    def _view(self, resource: type[Resource]) -> View:
        if (view := self._attempt.controller.views.get(resource)) is None:
            raise TypeError(
                f"controller {self.key.controller} does not watch {resource.__name__}: "
                "add it to `watches` or `owns`"
            )
        return view

    def _owned(self, resource: type[Resource]) -> View:
        if not (view := self._view(resource)).owned:
            raise TypeError(f"add {resource.__name__} to the `owns` of {self.key.controller}")
        return view

    def _writable(self, resource: type[Resource]) -> View:
        if not ((view := self._view(resource)).written or view.owned):
            raise TypeError(f"controller {self.key.controller} only watches {resource.__name__}")
        return view


def _texts(given: str | Iterable[str]) -> Iterable[str]:
    """One text stands for itself, and not for its letters."""
    return [given] if isinstance(given, str) else given
