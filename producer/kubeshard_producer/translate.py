"""From the API server's JSON to cache entries."""

from collections.abc import Mapping, Sequence

import msgspec

from kubeshard.api.resource import Head, decode_head
from kubeshard.api.view import Entry, View
from kubeshard.errors import Fenced
from kubeshard.log import log
from kubeshard.store.cache.writer import Changes
from kubeshard_producer.hang_guard import Call, version_in
from kubeshard_producer.metrics import DECODE_ERRORS

_ERRORS_REMEMBERED = 1000


class WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _Bookmark(msgspec.Struct):
    metadata: _Version


decode_events = msgspec.json.Decoder(WatchEvent).decode_lines


class Translator:
    def __init__(
        self, cluster: str, views: Sequence[View], blocked: Mapping[tuple[str, str, str], str] = {}
    ) -> None:
        """`blocked` is `HangGuard.blocked`: the object versions on which user code has hung."""
        self._views = views
        self._blocked = blocked
        self.call: Call | None = None
        """What is being decoded and mapped to keys right now, which runs the author's code."""
        self.is_abandoned = False
        self._labels = {"cluster": cluster, "watch": str(views[0].source)}
        self._reported: set[str] = set()

    def items(self, items: Sequence[msgspec.Raw]) -> Changes:
        changes: Changes = {}
        for raw in items:
            self._put_item(changes, raw)
        return changes

    def events(self, events: Sequence[WatchEvent]) -> tuple[Changes, str]:
        """Each object's last state, and the version that the events lead up to."""
        changes: Changes = {}
        version = ""
        for event in events:
            if event.type == "BOOKMARK":
                version = msgspec.json.decode(
                    event.object, type=_Bookmark
                ).metadata.resource_version
                continue
            head = decode_head(event.object)
            version = head.metadata.resource_version
            self._put_event(changes, head, None if event.type == "DELETED" else event.object)
        return changes, version

    def _put_item(self, changes: Changes, raw: msgspec.Raw) -> None:
        head = decode_head(raw)
        changes[head.metadata.full_name] = self._entries(head, raw)

    def _put_event(self, changes: Changes, head: Head, raw: msgspec.Raw | None) -> None:
        changes[head.metadata.full_name] = None if raw is None else self._entries(head, raw)

    def _entries(self, head: Head, raw: msgspec.Raw) -> list[Entry]:
        entries = []
        for view in self._views:
            if view.mapping.admits and not view.mapping.admits(head, raw):
                entry = Entry([], b"", b"")
            elif self._blocked and (cause := self._blocked.get(version_in(view, head))):
                entry = view.error_entry(head, cause)
            else:
                self.call = view, head
                entry = view.entry(head, raw)
                self.call = None
                if self.is_abandoned:
                    raise Fenced("another thread has taken the watch over")
            entries.append(entry)
            if entry.problem:
                self._report(entry.problem)
        return entries

    def _report(self, problem: str) -> None:
        DECODE_ERRORS.labels(**self._labels).inc()
        if problem not in self._reported and len(self._reported) < _ERRORS_REMEMBERED:
            self._reported.add(problem)
            log.warning(problem, **self._labels)
