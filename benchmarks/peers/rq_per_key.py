"""The plain way to use RQ: a job for each key, on a worker that does not fork."""

import time

from redis import Redis
from rq import Queue, SimpleWorker


def nothing(key):
    pass


def keys_per_second(redis_url, count):
    queue = Queue("per-key", connection=Redis.from_url(redis_url))
    queue.enqueue_many(
        [Queue.prepare_data(nothing, (f"k{i}",), result_ttl=0) for i in range(count)]
    )
    worker = SimpleWorker([queue], connection=queue.connection)
    started = time.perf_counter()
    worker.work(burst=True, logging_level="ERROR")
    elapsed = time.perf_counter() - started
    assert worker.connection.hget(worker.key, "successful_job_count") == str(count).encode()
    return count / elapsed
