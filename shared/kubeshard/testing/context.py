"""The real `Context`, over a cluster and a backend that are in memory."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from kubeshard.api.controller import DECLARED, Controller
from kubeshard.api.manifest import Given, Manifest, each_of, is_one
from kubeshard.api.mapping import by_name
from kubeshard.api.resource import Resource
from kubeshard.api.shapes import to_json
from kubeshard.api.text_values import encode_msgpack
from kubeshard.api.view import View
from kubeshard.key import Key
from kubeshard.reconcile.async_context import AsyncContext
from kubeshard.reconcile.awaited_calls import AwaitedCalls
from kubeshard.reconcile.context import Context
from kubeshard.reconcile.current_pass import Dependencies, Pass
from kubeshard.reconcile.daemon_context import DaemonContext
from kubeshard.reconcile.ownership import owner_reference
from kubeshard.reconcile.watched import Watched
from kubeshard.settings import Settings
from kubeshard.store.workqueue.key_state import StateValue
from kubeshard.store.workqueue.messages import Claim
from kubeshard.testing.backend import MemoryBackend, bodies_in
from kubeshard.testing.cluster import MemoryCluster
from kubeshard.testing.crd_check import check_patch
from kubeshard.testing.doubles import FakeRecorder
from kubeshard.testing.followed import FollowedInMemory

R = TypeVar("R", bound=Resource)
S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")

_CLUSTER = "test"


class _Unknown(Resource, api="test.kubeshard.dev/v1"):
    """The resource of the stand-in controller, until a view has been used."""


class FakeContext(Context):
    """For calling a reconcile function directly. Whatever is added belongs to the key `name`.

    It follows the declaration of `controller`. Without one, it takes the declared controller that
    best fits the views that the test has used so far. `lifespans` has the value for each lifespan.
    """

    def __init__(
        self,
        name: str = "default/test",
        controller: Controller[Any] | None = None,
        *,
        lifespans: Mapping[Callable[[], Any], object] | None = None,
    ) -> None:
        self.statuses: list[Manifest] = []
        """The merge patches of `patch_status`, as they were sent."""
        self.patches: list[Manifest] = []
        """Likewise, of `patch`."""
        self.created: list[Any] = []
        self.applied: list[Any] = []
        self._deleted: list[Resource] = []
        self.events: list[str] = []
        """Those of `event`, each as `<type> <reason> <message>`."""
        self.record: msgspec.Struct | None = None
        """What `recall` finds. `put` replaces it, and a test may set it."""
        self._name, self._given_controller = name, controller
        self._lifespans = lifespans or {}
        self._cluster = MemoryCluster(_CLUSTER)
        self._memory = MemoryBackend(self._cluster)
        self._used: list[type] = []
        self._earlier_delay = math.inf
        self._begin_pass()

    @property
    def delay(self) -> float:
        """The earliest `again_after`, or infinity."""
        return min(self._earlier_delay, self._pass.schedule.delay)

    @property
    def deleted(self) -> list[Resource]:
        """Nothing tells this class that the reconcile has returned, so it prunes when asked."""
        self._deleted += self._pass.finish()
        return self._deleted

    @property
    def woken(self) -> list[Key]:
        return self._memory.enqueued

    def add(self, resource: type[R], manifest: Manifest) -> R:
        """Stores an object, and returns it as the view reads it."""
        self._use(resource)
        plain = to_json(manifest)
        view = self._controller.views.get(resource)
        can_own = resource is self._controller.resource and self._owned_views()
        if (can_own or (view and view.owned)) and self._cluster.is_namespaced(resource):
            # Kubernetes lets a namespaced object own only what is in its own namespace.
            plain["metadata"].setdefault("namespace", self._name.rpartition("/")[0] or "default")
        obj = resource.from_dict(self._cluster.store(resource, plain))
        self._cluster.discovery.forget(resource.__api__)
        self.next_pass()
        if view:  # this raises if a producer could not cache the object
            view.load([bodies_in(self._cluster, view)[obj.metadata.full_name]])
        return obj

    def next_pass(self) -> None:
        """Starts another pass, which reads all that has been written so far."""
        self._deleted += self._pass.finish()
        self._earlier_delay = self.delay
        self._begin_pass()

    async def run(
        self, function: Callable[[T, Any], Coroutine[Any, Any, None]], subject: T
    ) -> None:
        """Calls an `async` function with an object or a key, and with this context's async form."""

        async def call_at_once(blocking: Callable[[], Any]) -> Any:
            await asyncio.sleep(0)  # other tasks get a turn, as they do in a worker
            return blocking()

        calls = AwaitedCalls(call_at_once)
        ctx: object = AsyncContext(calls, lambda: self)
        if isinstance(subject, Resource) and function is self._controller.daemon_function:
            followed = FollowedInMemory(self, subject)

            def with_latest() -> Context:
                self._pass.snapshot.note_written(followed.latest())
                return self

            ctx = DaemonContext(calls, with_latest, followed)
        await calls.supervise(function(subject, ctx))

    def lifespan(self, function: Callable[[], Any]) -> Any:
        if function not in self._lifespans:
            raise TypeError(f"give FakeContext `lifespans={{{function.__name__}: ...}}`")
        return self._lifespans[function]

    # Each method below is the real one, and only notes what a test will want to assert.

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        self._use(type(obj))
        sent = len(self._cluster.merge_patches)
        changed = super().patch_status(obj, **fields)
        self.statuses += [patch["status"] for patch in self._checked_patches(obj, sent)]
        return changed

    def patch(self, obj: Resource, /, **fields: object) -> bool:
        self._use(type(obj))
        sent = len(self._cluster.merge_patches)
        changed = super().patch(obj, **fields)
        self.patches += [_without_guard(patch) for patch in self._checked_patches(obj, sent)]
        return changed

    def create(self, resource: type[Resource], manifests: Given | Iterable[Given]) -> bool:
        self._use(resource)
        given = list(each_of(manifests))
        is_whole = super().create(resource, given)
        self.created += given
        return is_whole

    def apply(self, resource: type[R], manifest: Any) -> Any:
        self._use(resource)
        given = list(each_of(manifest))
        result = super().apply(resource, manifest if is_one(manifest) else given)
        self.applied += given
        return result

    def prune(self, resource: type[Resource]) -> None:
        self._use(resource)
        super().prune(resource)

    def delete(self, objects: Resource | Iterable[Resource]) -> None:
        given = [objects] if isinstance(objects, Resource) else list(objects)
        super().delete(given)
        self._deleted += given

    def event(
        self, obj: Resource, reason: str, message: str, *, warning: bool = False, once: bool = False
    ) -> None:
        super().event(obj, reason, message, warning=warning, once=once)
        self.events.append(self._recorder.events[-1])

    def put(self, record: msgspec.Struct | None, *, precious: bool = False) -> None:
        if record is not None:
            self._use(type(record))
        super().put(record, precious=precious)
        self.record = record

    # These first tell `_use` of their view, so that the right controller is in force.

    def related(self, resource: type[R]) -> list[R]:
        self._use(resource)
        return super().related(resource)

    def count(self, resource: type[Resource]) -> int:
        self._use(resource)
        return super().count(resource)

    def fetch(self, resource: type[R], name: str) -> R | None:
        self._cluster.serve(resource)
        return super().fetch(resource, name)

    def watch(self, resource: type[R], *args: Any, **options: Any) -> Watched[R]:
        self._use(resource)
        return super().watch(resource, *args, **options)

    def recall(self, shape: type[S], name: str | None = None) -> S | None:
        self._share_record(shape)
        return super().recall(shape, name or self._name)

    def recall_all(self, shape: type[S]) -> dict[str, S]:
        self._share_record(shape)
        return super().recall_all(shape)

    def _checked_patches(self, obj: Resource, since: int) -> list[Manifest]:
        patches = [patch for _, patch in self._cluster.merge_patches[since:]]
        for patch in patches:
            check_patch(self._controller, type(obj), patch)
        return patches

    def _share_record(self, shape: type) -> None:
        self._use(shape)
        is_set = isinstance(self.record, shape)
        packed = encode_msgpack(StateValue("", self.record)) if self.record else b""
        self._memory.states[shape] = {self._name: packed} if is_set else {}

    def _use(self, declared: type) -> None:
        if declared not in self._used:
            self._used.append(declared)
            if issubclass(declared, Resource):
                self._cluster.serve(declared)
            if self._choose_controller() is not self._controller:
                self.next_pass()

    def _choose_controller(self) -> Controller[Any]:
        def fit(each: Controller[Any]) -> tuple[int, bool, str]:
            declared = {*each.views, *each.asks, each.record}
            return len(declared.intersection(self._used)), each.resource in self._used, each.name

        if self._given_controller:
            return self._given_controller
        best = max((each for each in DECLARED if each.function), key=fit, default=None)
        return best if best and fit(best)[0] else _stand_in(self._used)

    def _begin_pass(self) -> None:
        controller = self._controller = self._choose_controller()
        permitted = (each.resource for each in controller.permits)
        for resource in (*controller.views, *controller.asks, *permitted):
            if not isinstance(resource, str):
                self._cluster.serve(resource)
        self._adopt_dependents()
        self._recorder = FakeRecorder(1_000_000)
        controllers = {each.name: each for each in (*DECLARED, controller)}
        clusters = {_CLUSTER: self._cluster}
        dependencies = Dependencies(
            clusters, controllers, self._memory, self._recorder, Settings.pass_timeout
        )
        super().__init__(Pass(self._claim(), dependencies))

    def _owned_views(self) -> list[View]:
        return [view for view in self._controller.views.values() if view.owned]

    def _adopt_dependents(self) -> None:
        """An added object of an owned kind is the key's own, unless it names another owner."""
        resource = self._controller.resource
        for stored in self._cluster.objects_of(resource.__api__, resource.__kind__).values():
            for view in self._owned_views():
                for obj in self._cluster.objects_of(view.source.api, view.source.kind).values():
                    if obj is not stored:
                        references = [owner_reference(resource.from_dict(stored))]
                        obj["metadata"].setdefault("ownerReferences", references)

    def _claim(self) -> Claim:
        controller = self._controller
        objects: list[list[bytes] | int] = [
            self._memory.read_bodies(_CLUSTER, view, self._name)
            for view in controller.views.values()
        ]
        return Claim.unqueued(Key(_CLUSTER, controller.name, self._name), objects)


def _stand_in(used: list[type]) -> Controller[Any]:
    """For a test whose views no controller declares. It owns nothing, and writes the first."""
    views = [each for each in used if issubclass(each, Resource) and hasattr(each, "__api__")]
    own, *others = views or [_Unknown]
    record: Any = next((each for each in used if not issubclass(each, Resource)), None)
    watches: dict[type[Resource], Any] = dict.fromkeys(others, by_name())
    return Controller("test", own, watches=watches, asks=views, record=record)


def _without_guard(patch: Manifest) -> Manifest:
    """Each patch carries the object's UID or version as a precondition, which no test foresees."""
    metadata = {k: v for k, v in patch["metadata"].items() if k not in ("uid", "resourceVersion")}
    rest = {name: value for name, value in patch.items() if name != "metadata"}
    return rest | {"metadata": metadata} if metadata else rest
