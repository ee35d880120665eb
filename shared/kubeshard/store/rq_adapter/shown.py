"""RQ's classes as the dashboard uses them.

Another application may keep its queues, jobs and workers in the same database. These leave those
out, and never decode or change them.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import redis
from rq import Queue, Worker
from rq.exceptions import NoSuchJobError
from rq.job import Job

from kubeshard.key import Key
from kubeshard.store.rq_adapter.jobs import SafeJob, Serializer, key_of_job

REGISTRIES = ("queued", "started", "failed", "deferred", "scheduled", "finished", "canceled")

_OUR_QUEUE = re.compile(r"shard-(0|[1-9][0-9]{0,8})")


def shard_of(queue_name: str) -> int | None:
    """None for another application's queue."""
    return int(ours[1]) if (ours := _OUR_QUEUE.fullmatch(queue_name)) else None


class OwnJob(SafeJob):
    def restore(self, raw_data: dict[bytes, bytes]) -> None:
        if shard_of(raw_data.get(b"origin", b"").decode(errors="replace")) is None:
            raise NoSuchJobError(self.id)
        super().restore(raw_data)

    @classmethod
    def fetch(cls, id: str, connection: Any = None, serializer: Any = None) -> Job:
        try:
            return super().fetch(id, connection, Serializer)
        except ValueError:  # it could be no job's id
            raise NoSuchJobError(id) from None

    def get_meta(self, refresh: bool = True) -> dict[str, Any]:
        return {}  # none of our jobs has any, so it would be a stranger's data


class OwnQueue(Queue):
    @classmethod
    def all(cls, connection: redis.Redis, *args: Any, **options: Any) -> list[Queue]:
        found = super().all(connection, *args, **options)
        return [each for each in found if shard_of(each.name) is not None]


class OwnWorker(Worker):
    @classmethod
    def all(cls, connection: Any = None, *_: Any, **__: Any) -> list[Any]:
        found = super().all(connection, job_class=OwnJob, serializer=Serializer)
        return [w for w in found if w.queues and None not in map(shard_of, w.queue_names())]

    def get_current_job(self) -> Job | None:
        try:
            return super().get_current_job()
        except NoSuchJobError:  # it has just ended
            return None


def page_of_jobs(
    client: redis.Redis, queue_name: str, registry_name: str, skip: int, most: int, reverse: bool
) -> tuple[int, list[Job]]:
    """How many jobs the queue or its registry has, and a page of them."""
    queue = Queue(queue_name, client)
    if registry_name == "queued":
        ids = queue.job_ids[:: -1 if reverse else 1]  # it holds a few signals at most
        count, ids = len(ids), ids[skip : skip + most]
    else:
        registry = getattr(queue, f"{registry_name}_job_registry")
        count = registry.get_job_count(cleanup=False)
        ids = registry.get_job_ids(skip, skip + most - 1, desc=reverse, cleanup=False)
    jobs = []
    for job_id in ids:
        with contextlib.suppress(NoSuchJobError):
            jobs.append(OwnJob.fetch(job_id, client))
    return count, jobs


def failed_keys(client: redis.Redis, queue_name: str) -> Iterator[list[Key]]:
    """The keys that the queue's failed jobs stand for, in small batches."""
    registry, cursor = Queue(queue_name, client).failed_job_registry, 0
    while True:
        page: Any = client.zscan(registry.key, cursor, count=50)
        cursor, found = page
        yield [key for job_id, _ in found if (key := key_of_job(job_id.decode()))]
        if not cursor:
            return
