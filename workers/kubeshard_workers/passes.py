"""One pass over one key: runs the reconcile, and decides when the key runs next."""

import math
import random
import time
from typing import Literal

from kubeshard import key_records
from kubeshard.attempt import Attempt, Surroundings
from kubeshard.context import Context
from kubeshard.errors import (
    ApiError,
    ClusterUnavailable,
    Fenced,
    Incomplete,
    RedisUnavailable,
    ScriptError,
    TerminalError,
)
from kubeshard.expectations import satisfied
from kubeshard.process.service import Service
from kubeshard.recorder import Recorder
from kubeshard.store.queue import FORGET, FRESH, NO_DELAY, Claim, KeyQueue, Outcome
from kubeshard_workers.crashes import Trials
from kubeshard_workers.failures import Failures, describe
from kubeshard_workers.large_passes import LargePasses, large_bytes, retry_delay_ms
from kubeshard_workers.metrics import ControllerMetrics
from kubeshard_workers.self_waking import slow_if_self_waking

_COSTLY, _LONGEST_REST = 0.01, 2
_FIRST_BACKOFF = 0.005
_LONGEST_BACKOFF = 1000
# A fault of the surroundings is mended from outside, with no event to wake the key.
_LONGEST_OUTAGE_BACKOFF = 30


class Passes:
    def __init__(self, service: Service, queue: KeyQueue, recorder: Recorder) -> None:
        controllers = {each.name: each for each in service.controllers}
        self._surroundings = Surroundings(
            service.clusters, controllers, queue, recorder, service.settings
        )
        self._failures = Failures(service.store, service.troubles)
        self._trials = Trials(self._failures)
        self._large = LargePasses()
        self._logs_passes = service.settings.log_level.lower() == "debug"
        self._metrics = {name: ControllerMetrics(name) for name in controllers}

    def run(self, claim: Claim) -> Outcome:
        """Never raises."""
        if not (size := large_bytes(claim)):
            return self._run(claim)
        if not self._large.admit(claim.key.cluster, size):
            return claim.hand_back()._replace(delay_ms=retry_delay_ms())
        try:
            return self._run(claim)
        finally:
            self._large.release(claim.key.cluster, size)

    def _run(self, claim: Claim) -> Outcome:
        key = claim.key
        started, cpu_before = time.monotonic(), time.thread_time()
        attempt = Attempt(claim, self._surroundings)
        controller, metrics = attempt.controller, self._metrics[key.controller]
        verdict: Literal["done", "failed", "postponed"] = "postponed"
        priority, result, resync_ms, cause = claim.priority, None, 0, ""
        try:
            if satisfied(attempt) and self._trials.begin(attempt):
                assert controller.run
                key_records.drop_before_pass(attempt)
                controller.run(key, Context(attempt))
                key_records.drop_after_pass(attempt)
                verdict = "done"
                result = "success" if attempt.delay == math.inf else "requeue_after"
                if attempt.replies:
                    self._failures.wrote(claim)
        except TerminalError as error:
            verdict, result, cause = "done", "terminal", describe(error)
            self._failures.refuse(attempt, error)
        except BaseException as error:  # `sys.exit` in a reconcile must not end the thread
            if not (isinstance(error, Incomplete) and attempt.awaited_views):
                verdict, priority, cause = "failed", FRESH, describe(error)
                attempt.again_after(_backoff(claim.failures, error))
                if isinstance(error, ApiError) and error.reason == "Conflict":
                    result = "requeue"  # the cache was a moment behind
                else:
                    result = "error"
                    self._failures.report(
                        claim, error, outage=_is_outage(error) and not isinstance(error, Fenced)
                    )
        self._trials.end(claim)
        streak = False if verdict == "postponed" else slow_if_self_waking(attempt)
        if claim.objects[0] != []:
            if controller.resync and result:
                resync_ms = math.ceil(1000 * controller.resync * random.uniform(1, 1.1))
        elif result in ("success", "requeue_after"):
            resync_ms, streak = FORGET, bool(claim.streak)
        waited, took = (
            claim.waited_ms / 1000 + started - claim.claimed_at,
            time.monotonic() - started,
        )
        if result:
            metrics.observe(result, waited, took)
        if self._logs_passes:
            ended = time.time()
            times = {"waited": waited, "began": ended - took, "ended": ended}
            Context(attempt).log.debug("reconciled", result=result or "postponed", **times)
        return Outcome(
            key.stored,
            claim.token,
            verdict,
            priority,
            NO_DELAY if attempt.delay == math.inf else math.ceil(attempt.delay * 1000),
            resync_ms,
            attempt.replies,
            attempt.awaited_views,
            attempt.precious or attempt.record,
            _rest_ms(time.thread_time() - cpu_before),
            attempt.went_outside or bool(attempt.precious),
            f"{result} {cause}" if result else "",
            streak,
            bool(attempt.precious),
        )


def _rest_ms(cpu_seconds: float) -> int:
    """A huge key that keeps changing gets a quarter of a core, and not the whole worker."""
    return round(1000 * min(_LONGEST_REST, 3 * cpu_seconds)) if cpu_seconds > _COSTLY else 0


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.code in (401, 403, 429) or error.code >= 500 or error.reason == "NotServed"
    is_bug = isinstance(error, ScriptError)
    return isinstance(error, ClusterUnavailable | RedisUnavailable | Fenced) and not is_bug


def _backoff(earlier_failures: int, error: BaseException) -> float:
    name_is_taken = isinstance(error, ApiError) and error.reason == "AlreadyExists"
    longest = _LONGEST_OUTAGE_BACKOFF if _is_outage(error) or name_is_taken else _LONGEST_BACKOFF
    delay: float = min(longest, _FIRST_BACKOFF * 2 ** min(earlier_failures, 20))
    if isinstance(error, ApiError) and error.retry_after:
        return max(delay, error.retry_after * random.uniform(1, 1.2))
    return delay
