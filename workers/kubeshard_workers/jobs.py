"""The only two jobs that exist, and the guard that keeps Redis from naming any other code."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import msgpack
from rq.exceptions import NoSuchJobError
from rq.job import Job

from kubeshard.key import Key
from kubeshard.store.queue import wake
from kubeshard.store.scripts import Store

# After this, the worker takes its next job; the shard is still drained in the meantime.
_TIME_SLICE = 0.1
_MOST_SLICES = 10
# No callbacks, webhooks, dependencies, repeats or metadata.
_TRUSTED_FIELDS = {b"data", b"origin", b"description", b"status", b"created_at", b"enqueued_at"}


class Host(NamedTuple):
    """What jobs use of the worker that runs them."""

    store: Store
    signal: Callable[[int, threading.Event], None]
    drains_every_shard: Callable[[], bool]


host: ContextVar[Host] = ContextVar("host")


def drain(shard: int) -> None:
    drained = threading.Event()
    host.get().signal(shard, drained)
    for _ in range(_MOST_SLICES):
        # A job costs far more than a pass, and under a full backlog the next one tells nothing.
        if drained.wait(_TIME_SLICE) or not host.get().drains_every_shard():
            return


def retry(cluster: str, controller: str, name: str) -> None:
    """What the dashboard's Requeue button runs."""
    wake(host.get().store, [Key(cluster, controller, name)])


_JOBS: dict[str, Callable[..., None]] = {
    f"{__name__}.{job.__name__}": job for job in (drain, retry)
}


def queue_name(shard: int) -> str:
    return f"shard-{shard}"


class Serializer:
    @staticmethod
    def dumps(value: Any, /) -> bytes:
        return bytes(msgpack.packb(value))

    @staticmethod
    def loads(data: bytes, /) -> Any:
        return msgpack.unpackb(data)


class SafeJob(Job):
    def restore(self, raw_data: dict[bytes, bytes]) -> None:
        try:
            super().restore({name: raw_data[name] for name in _TRUSTED_FIELDS & raw_data.keys()})
            if self.func_name not in _JOBS or self.instance is not None:
                raise ValueError("it names a function that is not kubeshard's")
        except Exception as error:
            self.log.warning("dropping the malformed job %s: %r", self.id, error)
            self.connection.delete(self.key)
            raise NoSuchJobError(self.id) from None
        self.result_ttl = 0

    @property
    def func(self) -> Callable[..., None]:
        return _JOBS[str(self.func_name)]
