"""One pass over one key, as its reads, its writes and the worker share it."""

import math
import time
from typing import TYPE_CHECKING, Any

from kubeshard.errors import Incomplete
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.recorder import Event, Recorder
from kubeshard.resource import Resource
from kubeshard.settings import Settings
from kubeshard.store.queue import INCOMPLETE, Claim, KeyQueue
from kubeshard.view import Dependent, View

if TYPE_CHECKING:
    from kubeshard.controller import Controller

_LONGEST_DELAY = 10 * 365 * 86400


class Attempt:
    def __init__(
        self,
        controller: "Controller[Any]",
        claim: Claim,
        cluster: Cluster,
        queue: KeyQueue,
        recorder: Recorder,
        settings: Settings,
    ) -> None:
        self.controller = controller
        self.claim = claim
        self.cluster = cluster
        self.queue = queue
        self.settings = settings
        self.deadline = time.monotonic() + settings.pass_timeout
        self._recorder = recorder
        self._sent = dict(zip(controller.views.values(), claim.objects, strict=True))
        self._loaded: dict[View, list[Any]] = {}
        self.written: dict[str, Any] = {}
        """By UID, the objects as this pass's updates have left them."""
        self.replies: dict[str, str] = {}
        """By expectation key, what has become of each write."""
        self.awaited_views: list[str] = []
        self.result: tuple[str, bytes] | tuple[()] = ()
        self.delay = math.inf

    def cached(self, view: View) -> list[Any]:
        """The key's objects; for an owned view, as `Dependent`s. One snapshot serves the pass."""
        if view not in self._loaded:
            key, sent = self.claim.key, self._sent[view]
            if isinstance(sent, int):
                name = scoped(key.cluster, view.name)
                bodies = None if sent == INCOMPLETE else self.queue.read(name, key.name)
                if bodies is None:
                    self.awaited_views.append(name)
                    raise Incomplete(f"{view.source} of cluster {key.cluster} is not listed yet")
                sent = bodies
            self._loaded[view] = view.load(sent)
        return self._loaded[view]

    def latest(self, obj: Any) -> Any:
        return self.written.get(obj.metadata.uid, obj)

    def owner(self) -> Resource | None:
        """The key's own object, in a controller that has one for each key."""
        return next(map(self.latest, self.cached(self.controller.own_view)), None)

    def controlled(self, view: View) -> list[Dependent[Any]]:
        """Of an owned view, what the key's present object controls, and not an earlier namesake."""
        cached, owner = self.cached(view), self.owner()
        return [each for each in cached if owner and each.owner_uid == owner.metadata.uid]

    def again_after(self, seconds: float) -> None:
        self.delay = min(self.delay, max(0, seconds), _LONGEST_DELAY)

    def event(
        self, obj: Resource, reason: str, message: str, *, warning: bool, once: bool = False
    ) -> None:
        kind = "Warning" if warning else "Normal"
        cluster, component = self.cluster.name, self.controller.component
        self._recorder.record(Event(cluster, component, obj, kind, reason, message, once))
