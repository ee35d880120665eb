"""Everything that a reconcile may do, for one pass over one key."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import msgspec

from kubeshard.api.decoding import decoder_of
from kubeshard.api.fingerprint import shape_of
from kubeshard.api.manifest import Given, each_of, is_one
from kubeshard.api.resource import Resource, is_named
from kubeshard.api.scope import Scope
from kubeshard.api.selector import LabelSelector, Selector, canonical
from kubeshard.api.view import View
from kubeshard.key import Key
from kubeshard.kube.cluster import Cluster
from kubeshard.log import log
from kubeshard.reconcile.backend import RateLimit
from kubeshard.reconcile.client import Client, check_name
from kubeshard.reconcile.current_pass import Pass
from kubeshard.reconcile.secret_data import read_secret_data
from kubeshard.reconcile.watched import Watched
from kubeshard.store.owners.cache import OwnerCache
from kubeshard.store.workqueue.messages import BACKGROUND, FRESH

if TYPE_CHECKING:
    from kubernetes.client import ApiClient
    from structlog.typing import FilteringBoundLogger

R = TypeVar("R", bound=Resource)
S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")

_WAKE_AT_ONCE = 500


class Context:
    def __init__(self, current: Pass) -> None:
        self.key: Key = current.claim.key
        self._pass = current
        self._controller = current.controller
        self._backend = current.dependencies.backend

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
        the view is being listed, and `DecodeError` if an object does not fit it.
        """
        return self._pass.snapshot.related(self._view(resource))

    def one(self, resource: type[R], name: str | None = None) -> R | None:
        """The related object of that `name` or `namespace/name`, or without a name any."""
        return next((obj for obj in self.related(resource) if is_named(obj, name)), None)

    def count(self, resource: type[Resource]) -> int:
        """How many objects `related` would give. Those of a watched kind are not read."""
        return self._pass.snapshot.count(self._view(resource))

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
        if resource not in self._controller.asks:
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
        current = self._pass
        confinement = current.clusters.own.confinement
        return Watched(resource, scope, current.claim, current.snapshot, self._backend, confinement)

    def client(self, cluster: str | None = None) -> Client:
        """For what the other calls do not cover: any kind, in this cluster or in another."""
        return Client(self._pass.live_requests(cluster))

    def api_client(self, cluster: str | None = None) -> "ApiClient":
        """The `kubernetes` package's client, with the same credentials and checks as `client`."""
        from kubeshard.reconcile.api_client import api_client

        return api_client(self._pass.live_requests(cluster))

    def fetch(self, resource: type[R], name: str) -> R | None:
        """Reads `namespace/name` of any kind from the API server. None if it is absent."""
        cluster, kind = self._pass.clusters.own, (resource.__api__, resource.__kind__)
        check_name(cluster.discovery.find(*kind), name)
        body = cluster.read(*kind, name)
        return None if body is None else decoder_of(resource)(body)

    def secret_data(self, secret: Resource) -> dict[str, bytes]:
        """The present values of a cached Secret, decoded, from the API server.

        If the Secret is gone, or a field of its view has changed, the pass starts over.
        """
        view = self._controller.views.get(type(secret))
        return read_secret_data(secret, view, self._pass.clusters)

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        """Sets status fields on the controller's own resource; None removes one.

        Returns False if nothing differed, which costs no request, or if the object is gone. If
        somebody has changed these fields since they were read, the pass starts over. It also does
        if the rest of the view has changed, unless the pass has been `outside`.
        """
        view = self._view(type(obj))
        if not view.written:
            raise TypeError(f"controller {self.key.controller} writes only its own kind's status")
        return self._pass.updates.send(view, obj, fields, status=True)

    def patch(self, obj: Resource, /, **fields: object) -> bool:
        """Like `patch_status`, for the other top-level fields of an own or owned object.

        A struct states all of its fields. A dictionary in its place changes only its own keys.
        """
        return self._pass.updates.send(self._writable(type(obj)), obj, fields)

    def add_finalizer(self, obj: Resource) -> None:
        """Adds the controller's finalizer, unless the object has it or is being deleted."""
        name, metadata = self._finalizer_of(obj)
        if name not in metadata.finalizers and not metadata.deletion_timestamp:
            self._set_finalizers(obj, [*metadata.finalizers, name])

    def remove_finalizer(self, obj: Resource) -> None:
        name, metadata = self._finalizer_of(obj)
        if name in metadata.finalizers:
            self._set_finalizers(obj, [each for each in metadata.finalizers if each != name])

    def create(self, resource: type[Resource], manifests: Given | Iterable[Given]) -> bool:
        """Creates objects of an owned kind, adding their kind, namespace, owner and labels.

        False if some are left for later, when the key runs again. It does not run before the
        cache shows those that were created. While the owner is being deleted, nothing is created
        unless it still has this controller's finalizer.
        """
        return self._pass.dependents.create(self._owned(resource), each_of(manifests))

    @overload
    def apply(self, resource: type[R], manifest: Given) -> R | None: ...

    @overload
    def apply(self, resource: type[R], manifest: Iterable[Given]) -> list[R | None]: ...

    def apply(self, resource: type[R], manifest: Any) -> Any:
        """Server-side apply of an owned object, completed as by `create`. Returns the object.

        No request is sent while the manifest is the same and nobody has changed its fields. None
        while the name is held by one that is terminating, or by an earlier owner's.

        Several manifests are sent in parallel, and give a list. One that the API server refuses
        gives None, and fails the pass only after the reconcile has returned.
        """
        dependents, view = self._pass.dependents, self._owned(resource)
        return (dependents.apply if is_one(manifest) else dependents.apply_all)(view, manifest)

    def prune(self, resource: type[Resource]) -> None:
        """Deletes the owned objects of that kind that this reconcile does not apply.

        That happens after the reconcile has returned, and not if it raises. What `create` has made
        is never pruned.
        """
        self._pass.dependents.prune(self._owned(resource))

    def delete(self, objects: Resource | Iterable[Resource]) -> None:
        """Deletes exactly these own or owned objects. One that is gone or going is no error."""
        by_kind: dict[View, list[Resource]] = {}
        for obj in [objects] if isinstance(objects, Resource) else objects:
            by_kind.setdefault(self._writable(type(obj)), []).append(obj)
        for view, alike in by_kind.items():
            self._pass.dependents.delete(view, alike)

    def event(
        self, obj: Resource, reason: str, message: str, *, warning: bool = False, once: bool = False
    ) -> None:
        """Records a Kubernetes Event in the background.

        Repeats are counted on one Event or, with `once`, ignored: that suits a lasting state.
        """
        self._pass.events.record(obj, reason, message, warning=warning, once=once)

    def put(self, record: msgspec.Struct | None, *, precious: bool = False) -> None:
        """Keeps a record for this key in Redis, or with None drops it.

        It is stored before the pass's next write, `wake` or `outside`, or when the pass ends. If
        the key is one object's, it goes with that object.

        It can be lost, and the key then runs again. Use `precious` for the result of an outside
        call that you cannot look up again, such as the id of something that you have bought. The
        worker then keeps a copy until it is replaced, and puts that back if Redis loses it.
        """
        self._pass.state.put(record, precious=precious)

    def recall(self, shape: type[S], name: str | None = None) -> S | None:
        """What an earlier pass of this key, or of the named key, has put.

        None does not mean that nothing was put, since Redis may have lost it.
        """
        return self._pass.state.recall(shape, name)

    def recall_all(self, shape: type[S]) -> dict[str, S]:
        """By key, the records of that type in this cluster."""
        return self._pass.state.recall_all(shape)

    def wake(self, controller: str, names: str | Iterable[str], *, urgent: bool = True) -> None:
        """Runs keys of this cluster. Those that are not urgent let fresh changes go first."""
        self._require_controller(controller)
        keys = (Key(self.key.cluster, controller, name) for name in _texts(names))
        while batch := list(islice(keys, _WAKE_AT_ONCE)):
            self._pass.lease.check(enqueue=batch, priority=FRESH if urgent else BACKGROUND)

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Use `with ctx.outside():` around a call to a service other than Kubernetes.

        It first checks the key's lease, and raises if another worker may have the key by now. If
        the call is slow, the worker starts another thread, so that other keys are not held up.
        """
        self._pass.lease.check()
        with self._pass.outside.call():
            yield

    @property
    def after_stray(self) -> bool:
        """True if an outside service may no longer be in the state that the key's record describes.

        That is so after a deploy or a `requeue`, and after a pass that had lost its lease called
        `outside`. Read the service's state again in that case.
        """
        return bool(self._pass.claim.after_stale_pass)

    def lifespan(self, function: Callable[[], Iterator[T] | AsyncIterator[T]]) -> T:
        """What this generator, which is registered with `Controller.lifespan`, has yielded."""
        if function not in self._controller.lifespans:
            name = getattr(function, "__name__", function)
            raise TypeError(f"{name} is not a `lifespan` of controller {self.key.controller}")
        return cast("T", self._pass.dependencies.lifespans[function])

    def limit(self, name: str, per: Mapping[float, int]) -> RateLimit:
        """A rate limit that all workers share: `{60: 250}` is 250 requests in any minute."""
        return self._backend.limit(name, per)

    def again_after(self, seconds: float) -> None:
        """Runs this key again after that long, changed or not. The earliest request wins."""
        self._pass.schedule.again_after(seconds)

    def now(self) -> float:
        """Redis's time, in seconds since 1970. Use it for a time that another worker will read."""
        return self._backend.now()

    def is_first_installation(self) -> bool:
        """False if an earlier installation serves this controller in this cluster too.

        It is also false for the few seconds that it takes to find out. Ask before doing what must
        not be done twice, such as a purchase, and use `again_after` to ask again.
        """
        return self._backend.is_first_installation(self.key.cluster, self.key.controller)

    @property
    def clusters(self) -> list[str]:
        """The names of the clusters that this worker serves, for `client`."""
        return sorted(self._pass.dependencies.clusters)

    @property
    def time_limit(self) -> float:
        """The seconds after which a pass may write no more, from its controller or a flag."""
        return self._pass.timeout

    @property
    def time_left(self) -> float:
        """The seconds left of `time_limit`.

        Long work can stop early and go on with `again_after`.
        """
        return self._pass.deadline - time.monotonic()

    def owner_sources(self) -> tuple[Cluster, OwnerCache | None]:
        """Where `kubeshard.owners.owners_for` looks owners up. Use that, and not this."""
        return self._pass.clusters.own, self._backend.owner_cache

    def _finalizer_of(self, obj: Resource) -> tuple[str, Any]:
        controller = self._controller
        if not controller.finalizer or type(obj) is not controller.resource:
            raise TypeError(f"controller {controller.name} has no `finalizer` for {obj.__kind__}")
        return controller.finalizer, self._pass.snapshot.latest(obj).metadata

    def _set_finalizers(self, obj: Resource, names: list[str]) -> None:
        self.patch(self._pass.snapshot.latest(obj), metadata={"finalizers": names})

    def _require_controller(self, name: str) -> None:
        """A worker may have only some of the controllers, so Redis is asked about the others."""
        is_loaded = name in self._pass.dependencies.controllers
        if not (is_loaded or self._backend.has_controller(self.key.cluster, name)):
            raise TypeError(f"there is no controller {name!r} to wake: no producer has it")

    def _view(self, resource: type[Resource]) -> View:
        if (view := self._controller.views.get(resource)) is None:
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
    """Wraps a single string in a list, so that it is not iterated by character."""
    return [given] if isinstance(given, str) else given
