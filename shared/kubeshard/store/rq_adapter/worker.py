"""The RQ worker. It runs on one thread of a worker process, and outlives outages of Redis."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import redis
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout, StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.timeouts import BaseDeathPenalty
from rq.utils import now

from kubeshard.errors import RedisUnavailable
from kubeshard.key import Key
from kubeshard.log import log
from kubeshard.store.rq_adapter.client import rq_client
from kubeshard.store.rq_adapter.jobs import SafeJob, Serializer, queue_of, unlist_recovered
from kubeshard.store.topology import Topology

Functions = Mapping[str, Callable[..., None]]

_REGISTRATION_LASTS = 15
_HEARTBEAT = 3
_DEQUEUE_TIMEOUT = 1
_MAINTENANCE_EVERY = 30


def run_jobs(
    url: str,
    name: str,
    shards: Sequence[int],
    functions: Functions,
    is_failing: Callable[[Key], bool],
    is_suspended: Callable[[], bool],
    stopping: threading.Event,
) -> None:
    """Runs the shards' jobs until `stopping` is set. `functions` has those of DRAIN and RETRY."""
    topology = Topology(url)
    while not stopping.is_set():
        try:
            # RQ changes the timeouts of its connection pool, so it gets a pool of its own.
            connection = rq_client(url, topology)
            with contextlib.closing(connection.connection_pool):
                ShardWorker(
                    connection, name, shards, functions, is_failing, is_suspended, stopping
                ).run()
        except (redis.RedisError, RedisUnavailable):
            pass  # the dispatcher reports it
        except Exception:
            log.exception("the RQ worker failed and is started again")
        stopping.wait(0.5)


class _NoTimeout(BaseDeathPenalty):
    """Jobs end by themselves, and RQ's alarm works only on the main thread."""

    def setup_death_penalty(self) -> None:
        pass

    def cancel_death_penalty(self) -> None:
        pass


class ShardWorker(SimpleWorker):
    death_penalty_class = _NoTimeout

    def __init__(
        self,
        connection: redis.Redis,
        name: str,
        shards: Sequence[int],
        functions: Functions,
        is_failing: Callable[[Key], bool],
        is_suspended: Callable[[], bool],
        stopping: threading.Event,
    ) -> None:
        class BoundJob(SafeJob):
            @property
            def func(self) -> Callable[..., None]:
                return functions[str(self.func_name)]

        super().__init__(
            [queue_of(connection, shard) for shard in shards],
            name=name,
            connection=connection,
            job_class=BoundJob,
            serializer=Serializer,
            worker_ttl=_REGISTRATION_LASTS,
        )
        self._shards = shards
        self._is_failing = is_failing
        self._is_suspended = is_suspended
        self._stopping = stopping
        self._registered_at = self._clear_up_at = 0.0

    def run(self) -> None:
        # RQ's own `work()` would take over the process's signals and logging, and obey commands
        # that are published in Redis. It also ends on an error without saying which.
        self.birth_date = now()
        self.set_state("idle")
        with contextlib.suppress(StopRequested):
            while True:
                job, queue = self._dequeue()
                self.set_state("busy")
                self.execute_job(job, queue)
        self.register_death()  # type: ignore[no-untyped-call]

    def _dequeue(self) -> tuple[Job, Queue]:
        while not self._stopping.is_set():
            self._keep_registered()
            with contextlib.suppress(DequeueTimeout):
                taken = Queue.dequeue_any(
                    self._ordered_queues,
                    _DEQUEUE_TIMEOUT,
                    self.connection,
                    job_class=self.job_class,
                    serializer=Serializer,
                )
                if taken:
                    self._ordered_queues.append(self._ordered_queues.pop(0))
                    return taken
        raise StopRequested

    def _keep_registered(self) -> None:
        """Writes the whole registration each time, since a flush of Redis may have removed it."""
        if time.monotonic() - self._registered_at < _HEARTBEAT:
            return
        self._registered_at = time.monotonic()
        with self.connection.pipeline() as pipeline:
            self.heartbeat(pipeline=pipeline)
            pipeline.hset(self.key, mapping=self.serialize())
            self.set_state("idle", pipeline)
            pipeline.sadd(Queue.redis_queues_keys, *self.queue_keys())
            worker_registration.register(self, pipeline)
            pipeline.execute()
        if self._registered_at >= self._clear_up_at:
            self._clear_up_at = self._registered_at + _MAINTENANCE_EVERY
            self._clear_up()

    def _clear_up(self) -> None:
        """Removes what dead workers left. RQ would list their jobs as failed, for a year."""
        lists = [worker_registration.WORKERS_BY_QUEUE_KEY % name for name in self.queue_names()]
        listed = self.connection.sunion(lists)
        if listed and self.connection.exists(*listed) < len(listed):
            for queue in self.queues:
                worker_registration.clean_worker_registry(queue)
        # Most shards have no job to look at, and one round trip finds those that do.
        with self.connection.pipeline() as pipeline:
            for queue in self.queues:
                registries = queue.started_job_registry, queue.failed_job_registry
                pipeline.exists(queue.intermediate_queue_key, *(each.key for each in registries))
            have_jobs = pipeline.execute()
        for shard, queue in compress(zip(self._shards, self.queues, strict=True), have_jobs):
            started = queue.started_job_registry
            abandoned = started.get_expired_job_ids()
            # With a single queue, RQ parks a job here until it starts. A lost signal is harmless.
            self.connection.delete(
                queue.intermediate_queue_key, *(SafeJob.key_for(job) for job in abandoned)
            )
            self.connection.zremrangebyscore(started.key, 0, time.time())
            unlist_recovered(self.connection, shard, self._is_failing)

    def set_state(self, state: str, pipeline: Any = None) -> None:
        """A suspended worker still takes jobs, so that they do not pile up. They start no pass."""
        super().set_state("suspended" if self._is_suspended() else state, pipeline)

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        super().heartbeat(_REGISTRATION_LASTS, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return _REGISTRATION_LASTS

    def _finalize_failure(
        self, job: Job, queue: Queue, execution: Execution, exc_info: Any
    ) -> None:
        """Drops a job that has failed. It was only a signal, and its keys are found without it."""
        if isinstance(exc_info[1], redis.RedisError):
            raise exc_info[1]
        log.warning(f"dropping a job that failed: {exc_info[1]!r}", job=job.id)
        with self.connection.pipeline() as pipeline:
            self.cleanup_execution(job, pipeline, execution)
            pipeline.delete(job.key)
            pipeline.execute()
