"""Everything that a reconcile may do, for one pass over one key."""

import math
import time
from typing import TYPE_CHECKING, Any, TypeVar, cast

from kubeshard.errors import ApiError, Fenced, Incomplete
from kubeshard.key import Key, scoped
from kubeshard.kube.cluster import MERGE_PATCH, Cluster
from kubeshard.process.logs import log
from kubeshard.recorder import Event, Recorder
from kubeshard.resource import Resource
from kubeshard.status_patch import status_patch
from kubeshard.store.queue import INCOMPLETE, Claim, KeyQueue
from kubeshard.view import View

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from kubeshard.controller import Controller

R = TypeVar("R", bound=Resource)

_LONGEST_DELAY = 10 * 365 * 86400


class Ledger:
    """What a pass leaves for the worker to act on."""

    __slots__ = ("awaited_views", "delay", "replies")

    def __init__(self) -> None:
        self.replies: dict[str, str] = {}
        self.awaited_views: list[str] = []
        self.delay = math.inf


class Context:
    def __init__(
        self,
        controller: "Controller[Any]",
        claim: Claim,
        cluster: Cluster,
        queue: KeyQueue,
        recorder: Recorder,
        ledger: Ledger,
        deadline: float,
    ) -> None:
        self.key: Key = claim.key
        self._controller = controller
        self._claim = claim
        self._cluster = cluster
        self._queue = queue
        self._recorder = recorder
        self._ledger = ledger
        self._deadline = deadline
        self._sent = dict(zip(controller.views, claim.objects, strict=True))
        self._written: dict[str, Any] = {}

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structured logger that names the cluster, the controller and the key."""
        key = self.key
        return log.bind(cluster=key.cluster, controller=key.controller, key=key.name)

    def related(self, resource: type[R]) -> list[R]:
        """The cached objects of a declared view that belong to this key, in no particular order.

        Raises `Incomplete` while the view is being listed, and `Misfit` if one does not fit it.
        """
        view = self._view(resource)
        sent = self._sent[resource]
        if isinstance(sent, int):
            name = scoped(self.key.cluster, view.name)
            bodies = None if sent == INCOMPLETE else self._queue.read(name, self.key.name)
            if bodies is None:
                self._ledger.awaited_views.append(name)
                raise Incomplete(f"{view.source} of cluster {self.key.cluster} is not listed yet")
            sent = self._sent[resource] = bodies
        objects = view.load(sent)
        if self._written and view.written:
            return [self._written.get(obj.metadata.uid, obj) for obj in objects]
        return objects

    def fetch(self, resource: type[R], name: str) -> R | None:
        """Reads `namespace/name` of a declared view from the API server. None if it is absent."""
        view = self._view(resource)
        body = self._cluster.read(view.source.api, view.source.kind, name)
        return None if body is None else cast(R, view.from_json(body))

    def patch_status(self, obj: Resource, /, **fields: object) -> bool:
        """Sets status fields on the controller's own resource; None removes one.

        Returns False if nothing differed, which costs no request, or if the object is gone. If it
        has changed since it was read, nothing is written and the pass starts over.
        """
        view = self._controller.own_view
        if type(obj) is not view.resource:
            raise TypeError(
                f"controller {self.key.controller} writes only its own "
                f"{view.resource.__name__}, not {type(obj).__name__}"
            )
        obj = self._written.get(obj.metadata.uid, obj)
        if not (patch := status_patch(obj, fields)):
            return False
        metadata = obj.metadata
        if not metadata.resource_version:
            raise TypeError("patch_status takes an object that this context has read")
        # The version, unlike the UID, also keeps the write off a later object of the same name.
        body = {"metadata": {"resourceVersion": metadata.resource_version}, "status": patch}
        if (answer := self._write_status(view, metadata.full_name, body)) is None:
            return False
        self._written[metadata.uid] = answer
        return True

    def event(self, obj: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Records a Kubernetes Event in the background. Repeats are counted on one Event."""
        kind = "Warning" if warning else "Normal"
        self._recorder.record(
            Event(self.key.cluster, self._controller.component, obj, kind, reason, message)
        )

    def again_after(self, seconds: float) -> None:
        """Runs this key again after that long, changed or not. The earliest request wins."""
        self._ledger.delay = min(self._ledger.delay, max(0, seconds), _LONGEST_DELAY)

    def _view(self, resource: type[Resource]) -> View:
        if (view := self._controller.views.get(resource)) is None:
            raise TypeError(
                f"controller {self.key.controller} does not watch {resource.__name__}: "
                "add it to `watches`"
            )
        return view

    def _write_status(self, view: View, name: str, body: object) -> Resource | None:
        api, kind, _ = view.source
        served = self._cluster.discovery.find(api, kind)
        if not served.has_status:
            self._cluster.discovery.forget(api)
            raise ApiError(
                f"{kind} has no status subresource in cluster {self.key.cluster}. "
                "Add `subresources: {status: {}}` to its CRD.",
                404,
                "NotServed",
            )
        if (time_left := self._deadline - time.monotonic()) <= 0:
            raise Fenced("the pass has outlasted KUBESHARD_PASS_TIMEOUT and may write no more")
        write = write_name(self.key.cluster, view, name)
        self._queue.expect(self._claim, write)
        earlier = self._ledger.replies.pop(write, "")
        try:
            answer = self._cluster.request(
                "PATCH",
                f"{served.item(name)}/status?fieldManager=kubeshard&fieldValidation=Strict",
                body,
                content_type=MERGE_PATCH,
                timeout=time_left,
            )
        except ApiError as error:
            # After a 5xx, as after a timeout, the write stays in doubt until a live read. So does
            # a conflict, which makes the key wait for the cache instead of trying again and again.
            if error.code < 500 and error.reason != "Conflict":
                self._ledger.replies[write] = earlier
            if error.code == 404:
                return None
            raise
        written = view.from_json(answer)
        self._ledger.replies[write] = written.metadata.resource_version
        return written


def write_name(cluster: str, view: View, name: str) -> str:
    """How a write is recorded: the watch that will show it, and the object."""
    return f"{scoped(cluster, str(view.source))}\n{name}"
