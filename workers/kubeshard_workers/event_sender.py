"""Sends Kubernetes Events in the background. Repeats from any worker raise one Event's count."""

import contextlib
import threading
import time
import types
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from functools import cache
from hashlib import blake2b

import msgspec

from kubeshard.api.resource import Metadata, Resource
from kubeshard.errors import ApiError, KubeshardError, RedisUnavailable
from kubeshard.kube.cluster import MERGE_PATCH, Cluster
from kubeshard.log import RecurringErrors
from kubeshard.reconcile.events import Event
from kubeshard.shortening import shorten
from kubeshard.store.connection import Store
from kubeshard.store.events.counts import count_event, forget_event
from kubeshard_workers.metrics import EVENTS_DROPPED

_THREADS = 4
_MOST_WAITING = 10_000  # for each cluster
_MOST_SENDING = _THREADS - 1  # for each cluster, so that a hanging one holds up no other
_LONGEST_MESSAGE = 1024
_TIMEOUT = 10
_FLUSH_FOR = 2
_REMEMBER_FOR = 60


class _Counted(msgspec.Struct):
    count: int = 0


class EventSender:
    def __init__(
        self, clusters: Mapping[str, Cluster], store: Store, recurring_errors: RecurringErrors
    ) -> None:
        self._clusters = clusters
        self._store = store
        self._recurring_errors = recurring_errors
        self._seen_once: set[int] = set()
        self._forget_at = 0.0
        self._changed = threading.Condition()
        self._waiting: dict[str, deque[Event]] = {}
        # By cluster, the UIDs of the objects whose Events are being sent. Each object has one at a
        # time, or the patch that raises a count could arrive before the Event has been created.
        self._sending: defaultdict[str, set[str]] = defaultdict(set)

    def start(self, start_thread: Callable[[str, Callable[[], None]], object]) -> None:
        for _ in range(_THREADS):
            start_thread("events", self._serve)

    def record(self, event: Event) -> None:
        with self._changed:
            if event.once and self._is_repeat(event):
                return
            waiting = self._waiting.setdefault(event.cluster, deque())
            if len(waiting) < _MOST_WAITING:
                waiting.append(event._replace(about=_identity_of(event.about)))
                self._changed.notify()
            else:
                EVENTS_DROPPED.inc()

    def flush(self) -> None:
        give_up_at = time.monotonic() + _FLUSH_FOR
        while (self._waiting or any(self._sending.values())) and time.monotonic() < give_up_at:
            time.sleep(0.01)

    def _is_repeat(self, event: Event) -> bool:
        """Whether this worker has lately queued the same `once` Event.

        Redis knows that too, but asking would take a round trip in every pass that reports it.
        """
        if time.monotonic() > self._forget_at or len(self._seen_once) > _MOST_WAITING:
            self._seen_once, self._forget_at = set(), time.monotonic() + _REMEMBER_FOR
        known = len(self._seen_once)
        self._seen_once.add(hash((event.about.metadata.uid, event.reason, event.message)))
        return len(self._seen_once) == known

    def _serve(self) -> None:
        while True:
            with self._changed:
                while (event := self._take()) is None:
                    self._changed.wait()
                if self._waiting:
                    self._changed.notify()
            try:
                self._send(event)
                self._recurring_errors.clear(("events", event.cluster), cluster=event.cluster)
            except Exception as error:
                EVENTS_DROPPED.inc()
                self._allow_repeat(event)
                if not isinstance(error, RedisUnavailable):
                    problem = KubeshardError(f"cannot record Events: {error}")
                    self._recurring_errors.report(
                        ("events", event.cluster), problem, cluster=event.cluster
                    )
            with self._changed:
                self._sending[event.cluster].remove(event.about.metadata.uid)

    def _allow_repeat(self, event: Event) -> None:
        """Forgets a `once` Event that could not be sent, so that a later pass can send it."""
        if event.once:
            self._forget_at = 0
            with contextlib.suppress(RedisUnavailable):
                forget_event(self._store, event.key, _digest(event))

    def _take(self) -> Event | None:
        for cluster, waiting in self._waiting.items():
            sending, uid = self._sending[cluster], waiting[0].about.metadata.uid
            if len(sending) < _MOST_SENDING and uid not in sending:
                sending.add(uid)
                event = self._waiting.pop(cluster).popleft()
                if waiting:  # move this cluster to the end, so that clusters take turns
                    self._waiting[cluster] = waiting
                return event
        return None

    def _send(self, event: Event) -> None:
        about, cluster = event.about.metadata, self._clusters[event.cluster]
        digest = _digest(event)

        def counted(occurrences: int) -> int:
            source = f"{about.uid}:{event.component}:{event.reason}"
            return count_event(
                self._store, event.key, source, digest, occurrences=occurrences, once=event.once
            )

        if not (count := counted(1)):
            return
        name = f"{about.name[:200].rstrip('.-').replace(':', '-').lower()}.{digest}"
        collection = f"/api/v1/namespaces/{about.namespace or 'default'}/events"
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())

        def patch(**fields: object) -> bytes:
            return cluster.request(
                "PATCH", f"{collection}/{name}", fields, content_type=MERGE_PATCH, timeout=_TIMEOUT
            )

        try:
            if count > 1:
                patch(count=count, lastTimestamp=now)
                return
        except ApiError as error:
            if error.reason != "NotFound":  # an expired Event is created again below
                raise
        try:
            cluster.request("POST", collection, _body(event, name, count, now), timeout=_TIMEOUT)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            if event.once:
                return
            # The Event exists although Redis has lost its count. Continue from the stored count.
            stored = msgspec.json.decode(patch(lastTimestamp=now), type=_Counted).count
            patch(count=max(counted(stored) if count == 1 else count, stored + 1))


def _identity_of(obj: Resource) -> Resource:
    """A copy with only the kind, name and UID, so that queued Events do not hold large objects."""
    if not hasattr(obj, "__api__"):  # sending it fails, and that is reported
        return obj
    given = obj.metadata
    metadata = Metadata(name=given.name, namespace=given.namespace, uid=given.uid)
    return _bare_view(obj.__api__, obj.__kind__)(metadata=metadata)


@cache
def _bare_view(api: str, kind: str) -> type[Resource]:
    return types.new_class(kind, (Resource,), {"api": api})


def _digest(event: Event) -> str:
    what = (event.about.metadata.uid, event.component, event.type, event.reason, event.message)
    return blake2b(repr(what).encode(), digest_size=8).hexdigest()


def _body(event: Event, name: str, count: int, now: str) -> dict[str, object]:
    about = event.about
    return {
        "metadata": {"name": name},
        "involvedObject": {
            "apiVersion": about.__api__,
            "kind": about.__kind__,
            "namespace": about.metadata.namespace,
            "name": about.metadata.name,
            "uid": about.metadata.uid,
        },
        "type": event.type,
        "reason": event.reason,
        "message": shorten(event.message, _LONGEST_MESSAGE),
        "source": {"component": event.component},
        "reportingComponent": event.component,
        "count": count,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
