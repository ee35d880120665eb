"""What a pass has written, for its key's history: the names of objects and fields, never values."""

import threading

from kubeshard.api.applied import ANNOTATION
from kubeshard.api.json_paths import Patch, leaf_paths
from kubeshard.shortening import shorten
from kubeshard.store.history.messages import Written

_MOST_BYTES = 600  # of names, in one pass. What does not fit is only counted.
_MOST_FIELDS, _LONGEST_FIELD = 12, 120
_BYTES_OF_A_WRITE = 50  # beside its names
# These say which object is meant, or are kubeshard's own.
_NOT_CHANGES = {
    ("apiVersion",),
    ("kind",),
    ("metadata", "annotations", ANNOTATION),
    *(("metadata", name) for name in ("name", "namespace", "uid", "resourceVersion")),
}


class WriteLog:
    def __init__(self) -> None:
        self.writes: list[Written] = []
        self.more_writes = 0
        self._room = _MOST_BYTES
        self._lock = threading.Lock()  # a batch of writes is sent by several threads

    def add(self, verb: str, kind: str, name: str, patch: Patch | None) -> None:
        with self._lock:
            if self._room <= 0:
                self.more_writes += 1
                return
            self._room -= _BYTES_OF_A_WRITE + len(f"{kind}{name}".encode())
            paths = [path for path in leaf_paths(patch or {}) if path not in _NOT_CHANGES]
            fields = []
            for path in paths[:_MOST_FIELDS]:
                if self._room > 0:
                    fields.append(shorten(".".join(map(str, path)), _LONGEST_FIELD))
                    self._room -= len(fields[-1].encode())
            self.writes.append(Written(verb, kind, name, fields, len(paths) - len(fields)))
