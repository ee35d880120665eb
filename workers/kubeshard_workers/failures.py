"""Makes a failing key visible: once in the log, and once in RQ's failed registry."""

import contextlib
import os
import sys
import time
import traceback
from hashlib import sha1

import redis
from rq.job import JobStatus
from rq.results import Result

import kubeshard
from kubeshard.attempt import Attempt
from kubeshard.errors import KubeshardError, RedisUnavailable, TerminalError
from kubeshard.key import Key
from kubeshard.process.logs import Troubles, log
from kubeshard.store.queue import Claim
from kubeshard.store.scripts import PREFIX, Store
from kubeshard_workers.jobs import SafeJob, Serializer, queue_name, retry

_LISTED_FROM = 5  # failures in a row; fewer are ordinary bad luck
_LIBRARY = kubeshard.__path__[0] + os.sep
_REMEMBERED = 10_000
_LISTED_FOR = 24 * 3600  # renewed at each failure, and ended by the first success


class Failures:
    def __init__(self, store: Store, troubles: Troubles) -> None:
        self._redis = store.client
        self._troubles = troubles
        self._logged: dict[Key, str] = {}

    def report(self, claim: Claim, error: BaseException, *, outage: bool) -> None:
        key = claim.key
        if isinstance(error, RedisUnavailable):
            return  # the dispatcher reports it
        where = {"cluster": key.cluster, "controller": key.controller}
        if outage and isinstance(error, KubeshardError):
            # It fails every key alike, so it is logged once for all of them.
            self._troubles.report(key[:2], error, **where)
        elif self._is_news(claim, error):
            log.error(
                f"reconcile failed: {error}",
                **where,
                key=key.name,
                failures=claim.failures + 1,
                exc_info=None if isinstance(error, KubeshardError) else error,
            )
        if claim.failures + 1 >= _LISTED_FROM:
            with contextlib.suppress(redis.RedisError):
                self._list(claim, error)

    def refuse(self, attempt: Attempt, error: TerminalError) -> None:
        key = attempt.claim.key
        if self._logged.get(key) != repr(error):
            self._is_news(attempt.claim, error)
            where = {"cluster": key.cluster, "controller": key.controller, "key": key.name}
            log.warning(f"reconcile refused, until the next change: {error}", **where)
        with contextlib.suppress(KubeshardError):  # such as an object that does not fit its view
            if attempt.controller.component and (obj := attempt.owner()):
                attempt.event(obj, error.reason, str(error), warning=True, once=True)

    def wrote(self, claim: Claim) -> None:
        key = claim.key
        self._troubles.clear(key[:2], cluster=key.cluster, controller=key.controller)

    def _is_news(self, claim: Claim, error: BaseException) -> bool:
        if len(self._logged) > _REMEMBERED:
            self._logged.clear()
        before, self._logged[claim.key] = self._logged.get(claim.key), repr(error)
        return claim.failures == 0 or before != repr(error)

    def _list(self, claim: Claim, error: BaseException) -> None:
        # finish.lua removes the job, and derives the same id.
        digest = sha1(claim.key.stored.encode(), usedforsecurity=False).hexdigest()
        job = SafeJob.create(
            retry,
            args=tuple(claim.key),
            connection=self._redis,
            id=f"key-{digest}",
            origin=queue_name(claim.shard),
            description=f"reconcile {claim.key}",
            status=JobStatus.FAILED,
            serializer=Serializer,
        )
        text = _readable_traceback(error)
        with self._redis.pipeline() as pipeline:
            # A success removes the job only with the count, which Redis may have lost meanwhile.
            pipeline.hsetnx(f"{PREFIX}failures", claim.key.stored, 1)
            job.save(pipeline)
            job.cleanup(_LISTED_FOR, pipeline)
            pipeline.delete(f"rq:results:{job.id}")
            Result.create_failure(job, _LISTED_FOR, text, pipeline=pipeline)
            pipeline.zadd(job.failed_job_registry.key, {job.id: time.time() + _LISTED_FOR})
            pipeline.execute()


def _readable_traceback(error: BaseException) -> str:
    """The dashboard shows only the first lines, so they go to the controller's own frames."""
    report = traceback.TracebackException.from_exception(error)
    is_ours = isinstance(error, KubeshardError)
    theirs = [frame for frame in report.stack[1:] if not frame.filename.startswith(_LIBRARY)]
    if is_ours and theirs:
        report.stack[:] = theirs
    text = "".join(report.format(chain=not is_ours))
    for folder in sorted(filter(None, sys.path), key=len, reverse=True):
        text = text.replace(f'File "{folder}{os.sep}', 'File "')
    return text.encode(errors="replace").decode()
