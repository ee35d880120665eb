"""One list-and-watch loop, like client-go's reflector, that writes into the cache in Redis.

The checkpoint is the last resourceVersion stored in Redis. The loop lists only if there is no
usable checkpoint, then watches from it, and starts over after any error.
"""

import contextlib
import random
import threading
import time
from collections.abc import Sequence
from itertools import takewhile
from urllib.parse import urlencode

from kubeshard.api.view import View
from kubeshard.errors import (
    ApiError,
    ClusterUnavailable,
    Fenced,
    KubeshardError,
    RedisFull,
    RedisUnavailable,
    ScriptError,
)
from kubeshard.kube.api_errors import EXPIRED, TOO_NEW, Misrouted, api_error
from kubeshard.kube.cluster import JSON, Cluster, metadata_only
from kubeshard.kube.discovery import APIResource
from kubeshard.kube.transport import Connection
from kubeshard.log import RecurringErrors, log
from kubeshard.store.cache.writer import MOST_OBJECTS, CacheWriter
from kubeshard.store.fleet.reports import FAILING, FOLLOWING, LISTING, WatchState
from kubeshard_producer.field_check import check_fields
from kubeshard_producer.hang_guard import Call, HangGuard
from kubeshard_producer.listing import Listing
from kubeshard_producer.metrics import EVENTS, LISTS
from kubeshard_producer.restore_check import server_is_behind
from kubeshard_producer.translate import Translator, WatchEvent, decode_events
from kubeshard_producer.watch_timeout import WatchTimeout

FIRST_RETRY, LONGEST_RETRY = 0.1, 8.0
_RETRY_WHEN_FULL = 2
_LASTING = 1  # seconds; a watch that ends sooner counts as failed, and is retried with backoff
# Waking the thread costs far more than handling one event. So while events arrive close together,
# it sleeps briefly between reads to get them in batches, and for longer if the last batch changed
# nothing in the cache. A single change on a quiet stream is handled at once.
_DENSE = 0.01
_BATCH_DELAY_UNCHANGED, _BATCH_DELAY_CHANGED = 0.025, 0.01


class Watch(threading.Thread):
    def __init__(
        self,
        home: str,
        cluster: Cluster,
        namespace: str,
        views: Sequence[View],
        writer: CacheWriter,
        recurring_errors: RecurringErrors,
        silence: float,
        predecessor: "Watch | None" = None,
    ) -> None:
        """Watches `cluster` and enqueues keys of the cluster named `home`.

        The two differ only for a mapping with `at`, such as one that reads a hub. `predecessor` is
        the thread that this one replaces because user code hung in it.
        """
        self._source = source = views[0].source
        super().__init__(name=f"{source} in {home}", daemon=True)
        self._namespace = namespace or source.namespace
        self._narrowing = {"labelSelector": source.selector}
        if source.name:
            self._narrowing["fieldSelector"] = f"metadata.name={source.name}"
        self._cluster = cluster
        self._views = views
        self._writer = writer
        self._recurring_errors = recurring_errors
        self._silence = silence
        self.guard: HangGuard = predecessor.guard if predecessor else HangGuard()
        self._translator = Translator(home, views, self.guard.blocked)
        self._metadata_only = all(view.metadata_only for view in views)
        self._labels = {"cluster": home, "watch": str(self._source)}
        self._stopping = threading.Event()
        self._stream: Connection | None = None
        self._expired: bool = predecessor._expired if predecessor else False
        # True if etcd may have been restored from a backup while we were not watching, which
        # includes the time before this thread started.
        self._lost_contact = True
        self._opened = False
        self._lasted = False
        self._listing_took = 0.0
        self._timeout = WatchTimeout(silence)
        self._retry = FIRST_RETRY
        # The producer is not ready while a watch is starting. A replacement thread can appear at
        # any time, and must not make it unready again.
        self.starting: bool = predecessor.starting if predecessor else True
        self._following = False
        self._error = self._path = self._version = ""
        self._heard_at = time.monotonic()

    def state(self) -> WatchState:
        state = FOLLOWING if self._following else FAILING if self._error else LISTING
        staleness = time.monotonic() - self._heard_at
        return WatchState(
            self._labels["cluster"],
            self._labels["watch"],
            state,
            staleness,
            self._error,
            self._path,
            self._version,
        )

    def stop(self) -> None:
        self._stopping.set()
        if stream := self._stream:
            stream.interrupt()

    @property
    def call(self) -> Call | None:
        return self._translator.call

    def needs_a_successor(self, busy_watches: int) -> bool:
        """Called at each heartbeat. True if this thread must be replaced because of slow user code.

        It has then been told to stop, and discards what it has read.
        """
        has_hung = self.guard.gives_up_on(self, self.call, busy_watches)
        if self.guard.unblock_finished_calls():
            self._expired = True  # the unblocked object's event has passed, so list again
        elif not has_hung:
            return False
        self._translator.is_abandoned = True
        self._recurring_errors.forget(self._writer)
        self.stop()
        return True

    def has_died(self) -> bool:
        return not (self.is_alive() or self._stopping.is_set())

    def run(self) -> None:
        while not self._stopping.is_set():
            asked_to_wait, self._listing_took = 0.0, 0.0
            try:
                self._follow()
                if self._lasted:
                    continue
            except RedisFull as fullness:
                asked_to_wait = self._back_off_while_full(fullness)
            except ScriptError as bug:
                self._recover_from(bug)
            except (Fenced, RedisUnavailable):
                # The heartbeat reports an outage, and stops this thread if the lease is gone.
                self._retry = min(self._retry, 1)
            except Exception as error:
                if self._stopping.is_set():
                    break
                asked_to_wait = error.retry_after if isinstance(error, ApiError) else 0
                self._recover_from(error)
            self._stopping.wait(asked_to_wait + self._retry * random.uniform(1, 2))
            self._retry = min(2 * self._retry, LONGEST_RETRY)
        self._recurring_errors.forget(self)
        self._recurring_errors.forget(self._writer)

    def _back_off_while_full(self, fullness: RedisFull) -> float:
        """Handles a full Redis. Returns the seconds to wait on top of the usual backoff.

        Deletions would free memory, but they come later in the stream than the event that Redis
        rejects. A new list skips past that event, so the watch falls back on listing, with pauses
        of ten times a list's duration, up to a minute.
        """
        self.starting, self._following, self._error = False, False, str(fullness)
        if self._retry >= _RETRY_WHEN_FULL:
            self._retry, self._expired = _RETRY_WHEN_FULL, True
        return min(60, 10 * self._listing_took)

    def _recover_from(self, error: Exception) -> None:
        if isinstance(error, ApiError) and (error.code == EXPIRED or error.reason == TOO_NEW):
            self._expired = True
            log.info("the checkpoint has expired; listing again", **self._labels)
            return
        if not isinstance(error, KubeshardError):
            error = KubeshardError(f"cannot follow {self.name} ({error!r}).")
        self._lost_contact, self.starting, self._error = True, False, str(error)
        self._following = False
        is_outage = isinstance(error, ClusterUnavailable) and not isinstance(error, Misrouted)
        # All watches of the cluster get this error, so log it once.
        if is_outage or not self._opened:
            self._recurring_errors.report(self._cluster, error, cluster=self._cluster.name)
        else:
            self._recurring_errors.report(self, error, **self._labels)

    def _follow(self) -> None:
        self._opened = False
        resumable = self._writer.open(self._cluster.identity())
        self._opened = True
        try:
            api_resource = self._cluster.discovery.find(*self._source[:2])
            self._check_scope(api_resource)
            check_fields(self._cluster, self._views)
            if resumable and not self._expired and not self._server_went_back(api_resource):
                self._resume()
            else:
                self._list(api_resource)
            self._expired = self._lost_contact = False
            self._report_unkeyed()
            self._watch(api_resource)
        except ApiError as error:
            if error.reason == "NotServed":
                # The kind is gone, and what was cached of it must not be read meanwhile.
                self._writer.begin_listing()
            raise

    def _check_scope(self, api_resource: APIResource) -> None:
        """With `--namespaces`, the declaration has decided whether to watch each namespace."""
        if self._cluster.confinement and api_resource.namespaced != bool(self._namespace):
            raise KubeshardError(
                f"--namespaces needs to know that {api_resource.kind} is "
                f"{'namespaced' if api_resource.namespaced else 'cluster-scoped'}: "
                f"declare its view with `namespaced={api_resource.namespaced}`."
            )

    def _server_went_back(self, api_resource: APIResource) -> bool:
        went_back = self._lost_contact and server_is_behind(
            self._cluster, api_resource, self._namespace, self._source.name, self._writer.position
        )
        if went_back:
            log.warning(
                "the cluster is behind the checkpoint, as after a restore of etcd; listing again",
                **self._labels,
            )
        return went_back

    def _resume(self) -> None:
        self._writer.complete(self._writer.position)

    def _listing(self, api_resource: APIResource) -> Listing:
        return Listing(
            self._cluster,
            api_resource,
            self._namespace,
            self._narrowing,
            self._accept("List"),
            seen=self._writer.position,
            written=any(view.written or view.owned for view in self._views),
        )

    def _list(self, api_resource: APIResource) -> None:
        listing = self._listing(api_resource)
        self._writer.begin_listing()
        self._following, began = False, time.monotonic()
        for batch in listing:
            self._writer.ingest(self._translator.items(batch))
        self._listing_took = time.monotonic() - began
        self._writer.finish_listing(listing.version)
        self._listing_took = 0
        LISTS.labels(**self._labels).inc()

    def _watch(self, api_resource: APIResource) -> None:
        seconds = self._timeout.next_seconds()
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._writer.position,
            **self._narrowing,
            "timeoutSeconds": seconds,
        }
        path = f"{api_resource.collection(self._namespace)}?{urlencode(query)}"
        self._stream = self._cluster.stream(path, accept=self._accept(""), timeout=self._silence)
        self._path = f"{api_resource.collection(self._namespace)}?{urlencode(self._narrowing)}"
        self._version = self._writer.position
        opened_at = read_at = time.monotonic()
        counter = EVENTS.labels(**self._labels)
        self.starting, self._following, self._error, self._heard_at = False, True, "", opened_at
        self._recurring_errors.clear(self, **self._labels)
        self._recurring_errors.clear(self._cluster, cluster=self._cluster.name)
        try:
            with contextlib.closing(self._stream) as stream:
                while not self._stopping.is_set() and (lines := self._read(stream)):
                    events = decode_events(lines)
                    changed = self._ingest(events, path)
                    self._timeout.gets_bookmarks |= events[-1].type == "BOOKMARK"
                    counter.inc(len(events))
                    batch_delay = _BATCH_DELAY_CHANGED if changed else _BATCH_DELAY_UNCHANGED
                    dense = len(events) > 1 or (not changed and time.monotonic() - read_at < _DENSE)
                    if dense and not stream.has_more:
                        time.sleep(batch_delay)
                    self._heard_at = read_at = time.monotonic()
        except TimeoutError:
            self._lost_contact, self._timeout.gets_bookmarks = True, False
            self._cluster.close()  # its idle connections are probably dead too
            log.info("the watch has gone silent; reconnecting", **self._labels)
        except OSError as error:
            if time.monotonic() - opened_at <= _LASTING:
                raise self._cluster.unavailable(error) from None
            # Load balancers also cut healthy watches, so this is no error yet. If the cluster is
            # down, the next request will fail.
            self._note_cut(read_at)
        else:
            if time.monotonic() - opened_at < seconds - _LASTING:
                self._note_cut(read_at)
        finally:
            self._lasted = time.monotonic() - opened_at > _LASTING
            if self._lasted:
                self._retry = FIRST_RETRY

    def _read(self, stream: Connection) -> bytes:
        return stream.read_lines(self._silence)

    def _note_cut(self, read_at: float) -> None:
        self._lost_contact = True
        self._timeout.note_cut(idle=time.monotonic() - read_at)
        log.debug("the watch was closed early; reconnecting", **self._labels)

    def _ingest(self, events: list[WatchEvent], path: str) -> int:
        usable = list(takewhile(lambda event: event.type != "ERROR", events))
        changed = 0
        for start in range(0, len(usable), MOST_OBJECTS):
            batch = usable[start : start + MOST_OBJECTS]
            changes, version = self._translator.events(batch)
            changed += self._writer.ingest(changes, version)
            self._version = version
        if self._writer.unkeyed_changed:
            self._report_unkeyed()
        if len(usable) < len(events):
            raise api_error(self._cluster.name, "WATCH", path, bytes(events[len(usable)].object))
        return changed

    def _report_unkeyed(self) -> None:
        if problem := self._writer.unkeyed():
            error = KubeshardError(f"in cluster {self._labels['cluster']}, {problem}")
            self._recurring_errors.report_in_status(self._writer, error, **self._labels)
        else:
            self._recurring_errors.clear(self._writer, **self._labels)

    def _accept(self, suffix: str) -> str:
        return metadata_only(suffix) if self._metadata_only else JSON
