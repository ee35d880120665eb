"""Finds out which cluster a name leads to, in the background so that no cluster delays another."""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from kubeshard.errors import ApiError, KubeshardError
from kubeshard.kube.cluster import Cluster

_REREAD_EVERY = 60
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 4
_FIRST_ANSWER_WITHIN = 1


class Identity(NamedTuple):
    uid: str
    """See `Cluster.identity`. Empty if this process may not read that."""
    level: str
    """See `Cluster.exempt_level`. It stands in for `uid`, and may be empty too."""
    server: str
    """The address that gave these answers."""


class IdentityReader:
    def __init__(self, cluster: Cluster, on_answer: Callable[[], None], *, both: bool) -> None:
        """With `both`, reads the UID and the level.

        Otherwise the level only if the UID is forbidden.
        """
        self.cluster = cluster
        self._on_answer = on_answer
        self._both = both
        self._reading = threading.Lock()
        self._created_at = time.monotonic()
        self._retry = _FIRST_RETRY
        self._retry_at = 0.0
        self.found: Identity | None = None
        """The last identity that was read. An outage does not clear it."""
        self.read_at = -math.inf
        self.error: KubeshardError | None = None
        """Why the last attempt failed."""

    @property
    def is_starting(self) -> bool:
        """Whether the first answer is still worth waiting for."""
        is_new = time.monotonic() - self._created_at < _FIRST_ANSWER_WITHIN
        return is_new and not (self.found or self.error)

    def refresh(self, max_age: float = _REREAD_EVERY) -> None:
        """Starts a reading if the last is too old, or if the cluster has been away since."""
        now, traffic = time.monotonic(), self.cluster.traffic
        is_due = now - self.read_at > max_age or traffic.failed_at > self.read_at
        if is_due and now >= self._retry_at and not traffic.down and self._reading.acquire(False):
            threading.Thread(target=self._read, name="identity", daemon=True).start()

    def _read(self) -> None:
        began = time.monotonic()
        try:
            self.found, self.read_at = self._ask(), began
            self.error, self._retry = None, _FIRST_RETRY
        except Exception as error:
            is_ours = isinstance(error, KubeshardError)
            self.error = KubeshardError(str(error) if is_ours else repr(error))
            self._retry_at = time.monotonic() + self._retry
            self._retry = min(2 * self._retry, _LONGEST_RETRY)
        finally:
            self._reading.release()
            self._on_answer()

    def _ask(self) -> Identity:
        cluster, uid, level = self.cluster, "", ""
        server = cluster.server()
        try:
            uid = cluster.identity()
        except ApiError as error:
            if error.code != 403 or self._both:
                raise
        if self._both or not uid:
            try:
                level = cluster.exempt_level()
            except KubeshardError:
                if not uid:
                    raise
        return Identity(uid, level, server)
