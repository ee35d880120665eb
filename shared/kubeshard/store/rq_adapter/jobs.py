"""The two kinds of job: a signal that a shard has due keys, and the entry of a failing key."""

import random
import threading
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgpack
import redis
import rq.serializers
from rq import Queue
from rq.exceptions import NoSuchJobError
from rq.job import Job, JobStatus
from rq.results import Result

from kubeshard.key import Key
from kubeshard.store.messages import KEY_RECOVERED, SHARD_NEEDS_WORKERS, Notice
from kubeshard.store.url import TIMEOUT

DRAIN, RETRY = "kubeshard_workers.jobs.drain", "kubeshard_workers.jobs.retry"
"""The only functions that a job may name. They are looked up in a table, and never imported."""

_KEYS_PER_JOB, _MOST_JOBS = 64, 4
_SIGNAL_LASTS = 60  # a worker may die between taking a job and starting it
_FAILURE_LASTS = 24 * 3600  # from the key's latest failure
_FAILURES_CHECKED = 50
_FAILURE_PREFIX = "failing-"
# Whoever can write to Redis must not be able to add callbacks, webhooks or dependencies to a job.
_TRUSTED_FIELDS = {b"data", b"origin", b"description", b"status", b"created_at", b"enqueued_at"}
_listing_a_failure = threading.Lock()


class Serializer:
    """RQ's default is pickle, with which whoever can write to Redis could run any code."""

    @staticmethod
    def dumps(value: Any, /) -> bytes:
        return bytes(msgpack.packb(value))

    @staticmethod
    def loads(data: bytes, /) -> Any:
        return msgpack.unpackb(data)


def forbid_pickle() -> None:
    """For a process in which other code uses RQ without naming a serializer."""
    rq.serializers.PickleSerializer = Serializer  # type: ignore[assignment]


class SafeJob(Job):
    def restore(self, raw_data: dict[bytes, bytes]) -> None:
        try:
            super().restore({name: raw_data[name] for name in _TRUSTED_FIELDS & raw_data.keys()})
            if self.func_name not in (DRAIN, RETRY) or self.instance is not None:
                raise ValueError("it names a function that is not kubeshard's")
        except Exception as error:
            self.log.warning("dropping the malformed job %s: %r", self.id, error)
            self.connection.delete(self.key)
            raise NoSuchJobError(self.id) from None
        self.result_ttl = 0


def queue_of(client: redis.Redis, shard: int) -> Queue:
    return Queue(f"shard-{shard}", connection=client, job_class=SafeJob, serializer=Serializer)


def act_on(client: redis.Redis, notices: Sequence[Notice]) -> None:
    due = {each.shard: each.due for each in notices if each.kind == SHARD_NEEDS_WORKERS}
    if due:
        _signal(client, due)
    recovered = (each for each in notices if each.kind == KEY_RECOVERED)
    _unlist(client, [(each.shard, _failure_id(each.key)) for each in recovered])


def list_failure(client: redis.Redis, shard: int, key: Key, traceback: str) -> None:
    """Shows the key among its shard's failed jobs. `rq requeue` then runs it."""
    job = queue_of(client, shard).create_job(
        RETRY,
        args=tuple(key),
        job_id=_failure_id(key.stored),
        description=f"reconcile {key}",
        status=JobStatus.FAILED,
    )
    with _in_turn(), client.pipeline() as pipeline:
        job.save(pipeline)
        job.cleanup(_FAILURE_LASTS, pipeline)
        pipeline.delete(Result.get_key(job.id))  # type: ignore[no-untyped-call]
        Result.create_failure(job, _FAILURE_LASTS, traceback, pipeline=pipeline)
        pipeline.zadd(job.failed_job_registry.key, {job.id: time.time() + _FAILURE_LASTS})
        pipeline.execute()


def unlist_recovered(client: redis.Redis, shard: int, is_failing: Callable[[Key], bool]) -> None:
    """Checks some of the shard's failed jobs, and removes those whose key no longer fails.

    A key's first success removes its job. But that can be missed: its worker may die just then, or
    a worker that has lost its lease may list the key afterwards.
    """
    registry = queue_of(client, shard).failed_job_registry
    start = random.randrange(0, max(1, registry.count), _FAILURES_CHECKED)
    ids = registry.get_job_ids(start, start + _FAILURES_CHECKED - 1)
    listed = {job_id: key_of_job(job_id) for job_id in ids}
    _unlist(
        client, [(shard, each) for each, key in listed.items() if not (key and is_failing(key))]
    )


def key_of_job(job_id: str) -> Key | None:
    """The key that a failed job stands for. The id alone tells, also after the job has gone."""
    if not job_id.startswith(_FAILURE_PREFIX):
        return None
    try:
        return Key.parse(urlsafe_b64decode(job_id.removeprefix(_FAILURE_PREFIX) + "==").decode())
    except (ValueError, TypeError):
        return None


def traceback_of(client: redis.Redis, key: Key) -> str:
    """Empty unless the key is among the failed jobs."""
    job = SafeJob(_failure_id(key.stored), client, serializer=Serializer)
    return ((result := job.latest_result()) and result.exc_string) or ""


@contextmanager
def _in_turn() -> Iterator[None]:
    """When hundreds of passes fail at once, each would otherwise open a connection."""
    if not _listing_a_failure.acquire(timeout=TIMEOUT):
        raise redis.TimeoutError("no earlier call has been answered")
    try:
        yield
    finally:
        _listing_a_failure.release()


def _signal(client: redis.Redis, due: dict[int, int]) -> None:
    """Tops up each shard's queue to one job for every 64 due keys."""
    queues = {shard: queue_of(client, shard) for shard in due}
    with client.pipeline(transaction=False) as pipeline:
        for queue in queues.values():
            pipeline.llen(queue.key)
        lengths = pipeline.execute()
    with client.pipeline() as pipeline:
        for (shard, queue), length in zip(queues.items(), lengths, strict=True):
            for _ in range(length, min(_MOST_JOBS, 1 + (due[shard] - 1) // _KEYS_PER_JOB)):
                description = f"drain shard {shard}"
                job = queue.create_job(DRAIN, (shard,), description=description, ttl=_SIGNAL_LASTS)
                queue.enqueue_job(job, pipeline)
        pipeline.execute()


def _unlist(client: redis.Redis, jobs: Iterable[tuple[int, str]]) -> None:
    with client.pipeline(transaction=False) as pipeline:
        for shard, job_id in jobs:
            queue_of(client, shard).failed_job_registry.remove(job_id, pipeline)
            pipeline.delete(SafeJob.key_for(job_id), Result.get_key(job_id))  # type: ignore[no-untyped-call]
        pipeline.execute()


def _failure_id(key: str) -> str:
    return _FAILURE_PREFIX + urlsafe_b64encode(key.encode()).decode().rstrip("=")
