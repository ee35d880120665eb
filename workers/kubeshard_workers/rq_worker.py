"""The RQ worker, adapted to outlive Redis and to leave signals and threads to the process."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import Any

import redis
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout, StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.timeouts import BaseDeathPenalty
from rq.utils import now

from kubeshard.process.logs import log
from kubeshard.process.service import Service
from kubeshard.store.url import connect
from kubeshard_workers.dispatcher import Dispatcher
from kubeshard_workers.jobs import Host, SafeJob, Serializer, host, queue_name

_RECORD_TTL = 15
_HEARTBEAT = 3
_DEQUEUE_TIMEOUT = 1
_MAINTENANCE_EVERY = 60


def supervise(
    service: Service,
    name: str,
    shards: Sequence[int],
    dispatcher: Dispatcher,
) -> None:
    """Runs jobs until the service stops. RQ gives up on many faults, so it is started again."""

    def signal(shard: int, drained: threading.Event) -> None:
        if shard not in shards:
            raise ValueError(f"this worker does not serve shard {shard!r}")
        dispatcher.signal(shard, drained)

    host.set(Host(service.store, signal, dispatcher.drains_every_shard))
    while not service.stopping.is_set():
        try:
            # RQ changes its pool's timeouts, so it has a pool of its own.
            with connect(service.store.url) as connection:
                worker = ShardWorker(connection, name, shards, service.stopping)
                with contextlib.closing(connection.connection_pool):
                    worker.run_until_stopped()
        except redis.RedisError:
            pass  # the dispatcher reports it
        except Exception:
            log.exception("the RQ worker failed and is started again")
        service.stopping.wait(0.5)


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
        stopping: threading.Event,
    ) -> None:
        super().__init__(
            [queue_name(shard) for shard in shards],
            name=name,
            connection=connection,
            job_class=SafeJob,
            serializer=Serializer,
            worker_ttl=_RECORD_TTL,
        )
        self._stopping = stopping
        self._registered_at = self._clear_up_at = 0.0

    def run_until_stopped(self) -> None:
        # Not `work()`: that takes over signals and logging, obeys commands published in Redis,
        # and ends on an error without saying which.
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
                    job_class=SafeJob,
                    serializer=Serializer,
                )
                if taken:
                    self._ordered_queues.append(self._ordered_queues.pop(0))
                    return taken
        raise StopRequested

    def _keep_registered(self) -> None:
        """Writes the whole record each time, since a flush removes it."""
        if time.monotonic() - self._registered_at < _HEARTBEAT:
            return
        self._registered_at = time.monotonic()
        with self.connection.pipeline() as pipeline:
            self.heartbeat(pipeline=pipeline)
            pipeline.hset(self.key, mapping={**self.serialize(), "state": self.get_state()})
            pipeline.sadd(Queue.redis_queues_keys, *self.queue_keys())
            worker_registration.register(self, pipeline)
            pipeline.execute()
        if self._registered_at >= self._clear_up_at:
            self._clear_up_at = self._registered_at + _MAINTENANCE_EVERY
            self._clear_up()

    def _clear_up(self) -> None:
        """Removes what dead workers left. RQ would list their jobs as failed, for a year."""
        for queue in self.queues:
            worker_registration.clean_worker_registry(queue)
            started = queue.started_job_registry
            abandoned = started.get_expired_job_ids()
            # With a single queue, RQ parks a job here until it starts. A lost signal is harmless.
            self.connection.delete(
                queue.intermediate_queue_key, *(SafeJob.key_for(job) for job in abandoned)
            )
            self.connection.zremrangebyscore(started.key, 0, time.time())
            queue.failed_job_registry.cleanup()

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        super().heartbeat(_RECORD_TTL, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return _RECORD_TTL

    def _finalize_failure(
        self, job: Job, queue: Queue, execution: Execution, exc_info: Any
    ) -> None:
        """A job is only a signal: one that failed is dropped, and the tick finds its keys."""
        if isinstance(exc_info[1], redis.RedisError):
            raise exc_info[1]
        log.warning(f"dropping a job that failed: {exc_info[1]!r}", job=job.id)
        with self.connection.pipeline() as pipeline:
            self.cleanup_execution(job, pipeline, execution)
            pipeline.delete(job.key)
            pipeline.execute()
