"""One pass over one key, as its reads, its writes and the worker share it."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from kubeshard.errors import ApiError, ClusterUnavailable, Fenced, Incomplete, Misfit
from kubeshard.json_paths import Patch, differs_elsewhere
from kubeshard.key import Key, scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import Served
from kubeshard.process.logs import log
from kubeshard.recorder import Event, Recorder
from kubeshard.resource import Resource
from kubeshard.settings import Settings
from kubeshard.status_gaps import StatusGaps
from kubeshard.store.queue import FRESH, INCOMPLETE, Claim, KeyQueue, Record
from kubeshard.store.reading import read_bodies, read_with
from kubeshard.view import Dependent, View

if TYPE_CHECKING:
    from kubeshard.controller import Controller

_LONGEST_DELAY = 10 * 365 * 86400
_MOST_KEY_BYTES = 64 << 20  # in the large objects of one view
_MOST_REPLY_BYTES = 4 << 20


class Surroundings(NamedTuple):
    """What all of a worker's passes share."""

    clusters: Mapping[str, Cluster]
    controllers: Mapping[str, "Controller[Any]"]
    queue: KeyQueue
    recorder: Recorder
    settings: Settings


@dataclass(slots=True)
class Update:
    """A write to an existing object, whose echo from the watch may wake the same key."""

    views: list[View]
    """Those of the controller that can show the object."""
    name: str
    body: Patch
    reply: bytes = b""


class Attempt:
    def __init__(self, claim: Claim, surroundings: Surroundings) -> None:
        self.claim = claim
        self.clusters, self.controllers, self.queue, self._recorder, self.settings = surroundings
        self.controller = self.controllers[claim.key.controller]
        self.deadline = time.monotonic() + self.settings.pass_timeout
        self._sent = dict(zip(self.controller.views.values(), claim.objects, strict=True))
        self._loaded: dict[View, list[Any]] = {}
        self._gaps: dict[int, StatusGaps] | None = None
        self.written: dict[str, Any] = {}
        """By UID, the objects as this pass's updates have left them."""
        self.replies: dict[str, str] = {}
        """By expectation key, what has become of each write."""
        self.awaited_views: list[str] = []
        self.record: Record = ()
        """What has been put, and is not in Redis yet."""
        self.precious: Record = ()
        """The last that was put, if this worker is to hold a copy."""
        self.has_put = False
        self.updates: list[Update] = []
        self._reply_bytes = 0
        self._announced = 0
        """How many of the updates Redis has been told of."""
        self.went_outside = False
        self.delay = math.inf

    @property
    def cluster(self) -> Cluster:
        return self.cluster_named(self.claim.key.cluster)

    def cluster_named(self, name: str) -> Cluster:
        if (cluster := self.clusters.get(name)) is None:
            raise ClusterUnavailable(
                f"cluster {name} is not among those that this worker serves.", name
            )
        return cluster

    def cluster_of(self, view: View) -> Cluster:
        return self.cluster_named(view.mapping.place(self.claim.key.cluster)[0])

    def view_showing(self, cluster: Cluster, served: Served) -> View | None:
        """The own or owned view, if any, in which a write of this kind can appear."""
        for view in self.controller.views.values():
            if (view.written or view.owned) and view.source[:2] == (served.api, served.kind):
                return view if self.cluster_of(view) is cluster else None
        return None

    def cached(self, view: View) -> list[Any]:
        """The key's objects in their cached form. One snapshot serves the whole pass."""
        if view not in self._loaded:
            if (sent := self._sent[view]) == INCOMPLETE:
                raise self._incomplete(view)
            if isinstance(sent, int) and sent > _MOST_KEY_BYTES:
                raise Misfit(
                    f"the {view.source.kind} objects of {self.claim.key.name} take {sent:,} bytes "
                    f"in the view of {view.controller}, and the limit for one key is "
                    f"{_MOST_KEY_BYTES:,}. Remove some, or declare fewer fields in the view."
                )
            bodies = self.read(view, self.claim.key.name) if isinstance(sent, int) else sent
            self._loaded[view] = view.load(bodies)
        return self._loaded[view]

    def objects(self, view: View) -> list[Any]:
        """The same, as the view's own class."""
        cached = self.cached(view)
        return [each.obj for each in cached] if view.written or view.owned else cached

    def snapshot(self, view: View) -> dict[str, Resource] | None:
        """By full name, the key's objects as they were before the pass. None if unknown."""
        with suppress(Misfit):
            if view in self._loaded or isinstance(self._sent[view], list):
                return {each.metadata.full_name: each for each in self.objects(view)}
        return None

    def cached_gaps(self, view: View, obj: Resource) -> StatusGaps | None:
        """None unless this very version of the object is the cached one."""
        if self._gaps is None:
            self._gaps = {id(each.obj): each.gaps for each in self._loaded.get(view, ())}
        return self._gaps.get(id(obj))

    def read(self, view: View, name: str, *command: str, asking: Mapping[str, object] = {}) -> Any:
        """A key's bodies, or what a hash command says of them."""
        where = self.queue.store, scoped(self.claim.key.cluster, view.name), name
        answer = (
            read_with(*where, *command, asking=asking) if command else read_bodies(*where, asking)
        )
        if answer is None:
            raise self._incomplete(view)
        return answer

    def _incomplete(self, view: View) -> Incomplete:
        cluster = self.claim.key.cluster
        self.awaited_views.append(scoped(cluster, view.name))
        return Incomplete(f"{view.source} of cluster {cluster} is not listed yet")

    def fence(
        self,
        writes: Mapping[str, str] | None = None,
        wake: Sequence[Key] = (),
        priority: bytes = FRESH,
    ) -> None:
        """Raises `Fenced` unless the pass may still act, and stores what it has put."""
        if time.monotonic() >= self.deadline:
            raise Fenced("the pass has outlasted KUBESHARD_PASS_TIMEOUT and may write no more")
        echoes = [
            (scoped(self.claim.key.cluster, view.name), update.name)
            for update in self.updates[self._announced :]
            for view in update.views
        ]
        self.queue.expect(self.claim, writes or {}, self.record, wake, priority, echoes)
        self.record, self._announced = (), len(self.updates)

    def begin_update(self, cluster: Cluster, served: Served, name: str, body: Patch) -> Update:
        """Call it before the write is fenced, and give the result its reply afterwards."""
        views = [
            view
            for view in self.controller.views.values()
            if view.source.kind == served.kind
            and view.source.api == served.api
            and view.mapping.place(self.claim.key.cluster)[0] == cluster.name
        ]
        if self.updates:
            # Bodies and replies are kept only to notice a key that keeps waking itself. The first
            # few are enough for that, and a pass may update hundreds of large objects.
            last = self.updates[-1]
            self._reply_bytes += len(last.reply)
            if self._reply_bytes > _MOST_REPLY_BYTES:
                last.body, last.reply = {}, b""
        self.updates.append(update := Update(views, name, body))
        return update

    def should_start_over(self, read: Resource, now: Resource) -> bool:
        """Whether a newer version of the pass's own object makes its remaining writes wrong.

        They are never dropped after a call outside, whose result they may be saving.
        """
        return not self.went_outside and differs_elsewhere(read, now, [("metadata",)])

    def conflict(self, obj: Resource, what: str) -> ApiError:
        message = f"{obj.__kind__} {obj.metadata.full_name} {what}."
        return ApiError(message, 409, "Conflict", cluster=self.claim.key.cluster)

    def report_loss(self, what: str, cause: str, **details: object) -> None:
        """After a call outside, a write that fails may take the only trace of its result along."""
        if self.went_outside:
            cluster, controller, name = self.claim.key
            log.warning(
                f"{what} could not be written after a call outside, whose result may be lost. "
                + cause,
                cluster=cluster,
                controller=controller,
                key=name,
                **details,
            )

    @contextmanager
    def waiting_on(self, what: str) -> Iterator[None]:
        """Tells the pool why the thread is held, so that it can be replaced."""
        claim, before = self.claim, self.claim.waits_on
        claim.waits_since, claim.waits_on = time.monotonic(), what
        try:
            yield
        finally:
            claim.waits_on = before

    def latest(self, obj: Any) -> Any:
        return self.written.get(obj.metadata.uid, obj)

    def owner(self) -> Resource | None:
        """The key's own object, in a controller that has one for each key."""
        return next(map(self.latest, self.objects(self.controller.own_view)), None)

    def controlled(self, view: View) -> list[Dependent[Any]]:
        """Of an owned view, what the key's present object controls, and not an earlier namesake."""
        cached, owner = self.cached(view), self.owner()
        return [each for each in cached if owner and each.owner_uid == owner.metadata.uid]

    def again_after(self, seconds: float) -> None:
        self.delay = min(self.delay, max(0, seconds), _LONGEST_DELAY)

    def event(
        self, obj: Resource, reason: str, message: str, *, warning: bool, once: bool = False
    ) -> None:
        if not self.controller.component:
            raise TypeError(f"controller {self.controller.name} was declared with `events=False`")
        kind = "Warning" if warning else "Normal"
        cluster, component = self.claim.key.cluster, self.controller.component
        self._recorder.record(
            Event(cluster, component, obj, kind, reason, message, once, self.claim.key.stored)
        )
