"""The watch that all the scopes of `ctx.watch` on one kind share.

It caches only the objects that some scope chooses. Between two batches of events it empties the
scopes that have ended, and fills those that have begun (see fill.py).
"""

import contextlib
import select
import socket
import time
from collections.abc import Collection, Mapping

import msgspec

from kubeshard.api.resource import Head, decode_head
from kubeshard.api.scope import ALL, Scope, ScopeMatcher, SharedView
from kubeshard.errors import ApiError, KubeshardError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import APIResource
from kubeshard.kube.transport import Connection
from kubeshard.log import RecurringErrors, log
from kubeshard.store.cache.writer import Changes
from kubeshard.store.fleet.reports import FAILING, FOLLOWING, LISTING, WatchState
from kubeshard.store.scopes.writer import ScopeWriter
from kubeshard_producer.fill import Fill
from kubeshard_producer.listing import Listing
from kubeshard_producer.metrics import LISTS
from kubeshard_producer.narrowing import Narrowing
from kubeshard_producer.scope_index import ScopeIndex
from kubeshard_producer.translate import Translator
from kubeshard_producer.watch import FIRST_RETRY, LONGEST_RETRY, Watch

# A 400 comes from an aggregated API that has no field selector for namespaces.
_REFUSALS = (400, 403)
_MOST_LISTED_APART = 8
_SHOWN_AS_LISTING_AFTER = 1
_END_OF_BURST, _LONGEST_BURST = 0.05, 0.5  # seconds


class _Reconnect(Exception):
    """The present connection cannot serve the new scopes."""


class _ScopeTranslator(Translator):
    """Gives an entry the ids of its scopes. An object that is in none is not even decoded."""

    def __init__(
        self, cluster: str, view: SharedView, blocked: Mapping[tuple[str, str, str], str]
    ) -> None:
        super().__init__(cluster, [view], blocked)
        self.index = ScopeIndex()
        self.fill: Fill | None = None
        self.position = 0
        """The version that the watch is at, while there is a fill."""

    def _put_item(self, changes: Changes, raw: msgspec.Raw) -> None:
        scopes = self.index.of_object(head := decode_head(raw))
        if self.fill.note_listed(head, scopes, self.position) if self.fill else scopes:
            self._put_in(scopes, changes, head, raw)

    def _put_event(self, changes: Changes, head: Head, raw: msgspec.Raw | None) -> None:
        scopes = [] if raw is None else self.index.of_event(head)
        if self.fill:
            self.fill.note_event(head, scopes)
        if scopes and raw is not None:
            self._put_in(scopes, changes, head, raw)
        else:
            changes[head.metadata.full_name] = None

    def _put_in(self, scopes: list[str], changes: Changes, head: Head, raw: msgspec.Raw) -> None:
        [entry] = self._entries(head, raw)
        changes[head.metadata.full_name] = [entry._replace(keys=[ALL, *scopes])]


class SharedWatch(Watch):
    _writer: ScopeWriter
    _translator: _ScopeTranslator

    def __init__(
        self,
        home: str,
        cluster: Cluster,
        view: SharedView,
        writer: ScopeWriter,
        recurring_errors: RecurringErrors,
        silence: float,
        predecessor: Watch | None = None,
    ) -> None:
        super().__init__(home, cluster, "", [view], writer, recurring_errors, silence, predecessor)
        self._view = view
        self._translator = _ScopeTranslator(home, view, self.guard.blocked)
        # Passes can ask for a watch at any time, which must not make the producer unready again.
        self.starting = False
        self._held_turn = contextlib.ExitStack()
        self._is_loaded = False
        """Whether the index has the scopes that Redis has filled."""
        self._unfilled: dict[str, Scope] = {}
        self._should_look = False
        self._narrowed = Narrowing.for_watch([])
        self._fill_began = self._fill_again_at = 0.0
        self._fill_retry, self._fill_error = FIRST_RETRY, ""
        # The thread waits on its connection and on this pair, through which others wake it.
        self._wake_up, self._woken = socket.socketpair()
        self._wake_up.setblocking(False)

    def note_unfilled_scopes(self) -> None:
        """Called at each heartbeat while Redis has scopes to fill or to empty."""
        self._should_look = True
        self._wake()

    def state(self) -> WatchState:
        state = super().state()
        if state.state == FOLLOWING and self._fill_error:
            state.state, state.error = FAILING, self._fill_error
        elif state.state == FOLLOWING and self._translator.fill:
            is_slow = time.monotonic() - self._fill_began > _SHOWN_AS_LISTING_AFTER
            state.state = LISTING if is_slow else FOLLOWING
        return state

    def stop(self) -> None:
        super().stop()
        self._held_turn.close()  # the thread may be stuck in user code

    def run(self) -> None:
        with self._wake_up, self._woken:
            super().run()
            self._end_fill()
            self._recurring_errors.forget((self, "fill"))

    def _follow(self) -> None:
        try:
            super()._follow()
            if self._translator.fill:
                # The next connection starts from the checkpoint, and the fill goes on only if no
                # event comes twice.
                self._writer.complete(self._version)
        except BaseException as error:
            self._end_fill()
            self._is_loaded = False
            is_refusal = isinstance(error, ApiError) and error.code in _REFUSALS and self._opened
            if not is_refusal or self._namespace or self._move_to_namespaces():
                raise

    def _move_to_namespaces(self) -> bool:
        """Leaves each scope of one namespace to that one's watch. True if any scopes remain."""
        scopes = {id_: ScopeMatcher(each) for id_, each in self._writer.all_scopes().items()}
        moves = {
            id_: self._view.in_namespace(scope.namespace)
            for id_, scope in scopes.items()
            if scope.namespace
        }
        self._writer.empty(moves)
        self._writer.move(moves)
        if moves:
            log.info("it may not watch all namespaces; watching each by itself", **self._labels)
        self._lasted = False
        return len(moves) < len(scopes)

    def _resume(self) -> None:
        super()._resume()
        if not self._is_loaded:
            self._translator.index = index = ScopeIndex()
            for id_, filled in self._writer.filled().items():
                index.add(id_, filled.scope)
                index.note_listed(id_, filled.listed_at)
            scopes = self._writer.all_scopes()
            self._unfilled = {id_: scopes[id_] for id_ in scopes.keys() - index.scopes.keys()}
            self._is_loaded = self._should_look = True

    def _list(self, api_resource: APIResource) -> None:
        self._end_fill()
        self._writer.empty([id_ for id_, scope in self._writer.unfilled().items() if not scope])
        self._await_more_scopes()
        with self._held_turn:
            self._held_turn.enter_context(self._cluster.listings)
            self._translator.index = index = ScopeIndex()
            for id_, scope in self._writer.all_scopes().items():
                index.add(id_, scope)
            super()._list(api_resource)
        self._writer.complete_scopes(index.scopes)
        self._unfilled, self._is_loaded, self._should_look = {}, True, True
        self._note_filled()

    def _await_more_scopes(self) -> None:
        """At a start, scopes arrive in a burst. Those that miss this listing would need another."""
        count, deadline = 0, time.monotonic() + _LONGEST_BURST
        while count < (count := self._writer.count_scopes()) and time.monotonic() < deadline:
            self._stopping.wait(_END_OF_BURST)

    def _listing(self, api_resource: APIResource) -> Listing:
        return self._listing_of(self._translator.index.scopes.values(), api_resource)

    def _listing_of(self, scopes: Collection[ScopeMatcher], api_resource: APIResource) -> Listing:
        # A pass may have written an object just before it asked for the scope.
        return Listing(
            self._cluster,
            api_resource,
            self._namespace,
            self._selectors(Narrowing.for_listing(scopes), api_resource),
            self._accept("List"),
            seen=self._writer.position,
            written=True,
        )

    def _selectors(self, narrowing: Narrowing, api_resource: APIResource) -> dict[str, str]:
        # The namespace is not put into the path. If there is no right to the whole cluster, that
        # must show now, and not when scopes that are in use would have to move.
        return narrowing.selectors(with_namespace=api_resource.namespaced and not self._namespace)

    def _watch(self, api_resource: APIResource) -> None:
        self._api_resource = api_resource
        while not (self._expired or self._stopping.is_set()):
            unfilled = map(ScopeMatcher, self._unfilled.values())
            scopes = [*self._translator.index.scopes.values(), *unfilled]
            self._narrowed = Narrowing.for_watch(scopes)
            self._narrowing = self._selectors(self._narrowed, api_resource)
            with contextlib.suppress(_Reconnect):
                return super()._watch(api_resource)
        return None

    def _read(self, stream: Connection) -> bytes:
        silent_at = time.monotonic() + self._silence
        readable = select.poll()
        readable.register(stream.fileno(), select.POLLIN)
        readable.register(self._woken, select.POLLIN)
        while True:
            self._tend_scopes()
            with contextlib.suppress(TimeoutError):
                return stream.read_lines(0)
            if not (ready := readable.poll(max(0, silent_at - time.monotonic()) * 1000)):
                raise TimeoutError
            if any(descriptor == self._woken.fileno() for descriptor, _ in ready):
                self._woken.recv(4096)

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # it has been woken already, or has ended
            self._wake_up.send(b".")

    def _tend_scopes(self) -> None:
        if fill := self._translator.fill:
            self._continue_fill(fill)
        if self._should_look and not self._translator.fill:
            self._should_look = False
            self._look_for_changes()
            if not self._unfilled:
                self._note_filled()
            elif time.monotonic() >= self._fill_again_at:
                self._begin_fill()

    def _look_for_changes(self) -> None:
        changed = self._writer.unfilled()
        for id_, scope in changed.items():
            self._translator.index.remove(id_)
            if scope:
                self._unfilled[id_] = scope
            else:
                self._unfilled.pop(id_, None)
        # A scope may have objects left from an earlier life, or from a fill that has failed.
        self._writer.empty({*changed, *self._unfilled})

    def _begin_fill(self) -> None:
        scopes = {id_: ScopeMatcher(scope) for id_, scope in self._unfilled.items()}
        if not self._version.isdecimal():
            # An aggregated API may have versions without an order, so that a second listing could
            # not be fitted in among the events.
            self._expired = True
            raise _Reconnect
        if not all(map(self._narrowed.covers, scopes.values())):
            self._should_look = True
            raise _Reconnect
        if len(scopes) <= _MOST_LISTED_APART and not Narrowing.for_listing(scopes.values()).terms:
            scopes = dict([scopes.popitem()])  # together they might list the whole kind
        for id_ in scopes:
            self._translator.index.add(id_, self._unfilled[id_])
        listing = self._listing_of(scopes.values(), self._api_resource)
        self._fill_began = time.monotonic()
        self._translator.fill = Fill(scopes, listing, self._cluster.listings, self._wake)

    def _continue_fill(self, fill: Fill) -> None:
        try:
            batch = fill.take_batch()
        except KubeshardError as error:
            if isinstance(error, ApiError) and error.code in _REFUSALS and not self._namespace:
                self._move_to_namespaces()
            self._put_off_fill(fill, error)
            return
        self._translator.position = position = int(self._version)
        if changes := self._translator.items(batch):
            self._writer.add(changes)
        if fill.is_complete(position):
            # The checkpoint may lag, and an event that came twice could undo the listing.
            self._writer.complete(self._version)
            self._writer.complete_scopes(fill.ids, fill.listing.version)
            for id_ in fill.ids:
                self._translator.index.note_listed(id_, int(fill.listing.version))
                del self._unfilled[id_]
            self._end_fill()
            self._note_filled()
            self._should_look = True
            LISTS.labels(**self._labels).inc()

    def _put_off_fill(self, fill: Fill, error: KubeshardError) -> None:
        """The watch goes on, since the scopes that are complete need no listing."""
        for id_ in fill.ids:
            self._translator.index.remove(id_)
        self._end_fill()
        asked_to_wait = error.retry_after if isinstance(error, ApiError) else 0
        self._fill_again_at = time.monotonic() + asked_to_wait + self._fill_retry
        self._fill_retry, self._fill_error = min(2 * self._fill_retry, LONGEST_RETRY), str(error)
        self._recurring_errors.report((self, "fill"), error, **self._labels)

    def _note_filled(self) -> None:
        self._fill_retry, self._fill_error = FIRST_RETRY, ""
        self._recurring_errors.clear((self, "fill"), **self._labels)

    def _end_fill(self) -> None:
        if fill := self._translator.fill:
            self._translator.fill = None
            fill.close()
