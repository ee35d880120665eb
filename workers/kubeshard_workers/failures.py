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
from kubeshard.errors import KubeshardError, RedisUnavailable, ScriptError, TerminalError
from kubeshard.key import Key
from kubeshard.process.logs import Troubles, log
from kubeshard.shortening import shorten
from kubeshard.store.inspection import last_error
from kubeshard.store.queue import Claim
from kubeshard.store.scripts import PREFIX, Store
from kubeshard_workers.jobs import SafeJob, Serializer, queue_name, retry

_LISTED_FROM = 5  # failures in a row; fewer are ordinary bad luck
_LIBRARY = kubeshard.__path__[0] + os.sep
_LONGEST_CAUSE = 500
_LISTED_FOR = 24 * 3600  # renewed at each failure, and ended by the first success


class Failures:
    def __init__(self, store: Store, troubles: Troubles) -> None:
        self._store = store
        self._troubles = troubles

    def report(self, claim: Claim, error: BaseException, *, outage: bool) -> None:
        key = claim.key
        if isinstance(error, RedisUnavailable) and not isinstance(error, ScriptError):
            return  # the dispatcher reports it
        where = {"cluster": key.cluster, "controller": key.controller}
        if outage and isinstance(error, KubeshardError):
            # It fails every key alike, so it is logged once for all of them.
            self._troubles.report(key[:2], error, **where)
        elif claim.failures == 0 or self._is_news(key, error):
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
        if self._is_news(key, error):
            where = {"cluster": key.cluster, "controller": key.controller, "key": key.name}
            log.warning(
                f"reconcile refused, until the next change, resync or deploy: {error}", **where
            )
        with contextlib.suppress(KubeshardError):  # such as an object that does not fit its view
            if attempt.controller.component and (obj := attempt.owner()):
                attempt.event(obj, error.reason, str(error), warning=True, once=True)

    def blame(self, claim: Claim, pause: float) -> None:
        key = claim.key
        problem = KubeshardError(
            f"{key} kills its worker, or stalls it for longer than a lease. It is paused for "
            f"{pause:.0f} s, or until an edit, a deploy or `kubeshard requeue`."
        )
        log.error(str(problem), cluster=key.cluster, controller=key.controller, key=key.name)
        with contextlib.suppress(redis.RedisError):
            self._list(claim, problem)

    def wrote(self, claim: Claim) -> None:
        key = claim.key
        self._troubles.clear(key[:2], cluster=key.cluster, controller=key.controller)

    def _is_news(self, key: Key, error: BaseException) -> bool:
        """Whether the key's last pass, on any worker, ended otherwise."""
        with contextlib.suppress(RedisUnavailable):
            return last_error(self._store, key) != describe(error)
        return True

    def _list(self, claim: Claim, error: BaseException) -> None:
        # finish.lua removes the job, and derives the same id.
        digest = sha1(claim.key.stored.encode(), usedforsecurity=False).hexdigest()
        job = SafeJob.create(
            retry,
            args=tuple(claim.key),
            connection=self._store.client,
            id=f"key-{digest}",
            origin=queue_name(claim.shard),
            description=f"reconcile {claim.key}",
            status=JobStatus.FAILED,
            serializer=Serializer,
        )
        text = _readable_traceback(error)
        with self._store.client.pipeline() as pipeline:
            # A success removes the job only with the count, which Redis may have lost meanwhile.
            pipeline.hsetnx(f"{PREFIX}failures", claim.key.stored, 1)
            job.save(pipeline)
            job.cleanup(_LISTED_FOR, pipeline)
            pipeline.delete(f"rq:results:{job.id}")
            Result.create_failure(job, _LISTED_FOR, text, pipeline=pipeline)
            pipeline.zadd(job.failed_job_registry.key, {job.id: time.time() + _LISTED_FOR})
            pipeline.execute()


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, KubeshardError) else f"{type(error).__name__}: {error}"
    return shorten(text, _LONGEST_CAUSE).encode(errors="replace").decode()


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
