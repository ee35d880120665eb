"""Runs one pass for a claimed key, and decides when that key runs next."""

import math
import random
import time
from typing import Literal, NamedTuple

import msgspec

from kubeshard import tracing
from kubeshard.error_summary import summarize
from kubeshard.errors import (
    ApiError,
    ClusterUnavailable,
    Fenced,
    Incomplete,
    RedisUnavailable,
    ScriptError,
    TerminalError,
)
from kubeshard.key import Key
from kubeshard.kube.api_errors import is_overload
from kubeshard.reconcile.api_exceptions import as_reported
from kubeshard.reconcile.context import Context
from kubeshard.reconcile.current_pass import Dependencies, Pass
from kubeshard.reconcile.run import run_reconcile
from kubeshard.reconcile.unconfirmed_writes import settle_earlier_writes
from kubeshard.reconcile.write_log import WriteLog
from kubeshard.store.history.messages import Details, NotablePass, read_trigger
from kubeshard.store.unwell.messages import Trouble
from kubeshard.store.workqueue.messages import (
    DONE,
    FAILED,
    FRESH,
    POSTPONED,
    TERMINAL,
    Claim,
    Outcome,
)
from kubeshard_workers.crashes import Trials
from kubeshard_workers.failures import Failures, describe, trouble_of
from kubeshard_workers.large_passes import LargePasses, retry_delay_ms
from kubeshard_workers.metrics import ControllerMetrics
from kubeshard_workers.self_waking import slow_if_self_waking

_COSTLY, _LONGEST_REST = 0.01, 2
_FIRST_BACKOFF = 0.005
_LONGEST_BACKOFF = 1000
# No watch event tells of the end of an outage, so a key that has met one is retried sooner.
_LONGEST_OUTAGE_BACKOFF = 30


class _Ending(NamedTuple):
    verdict: Literal["done", "failed", "postponed"]
    result: str = ""
    """As the metrics and `explain` name it. Empty if the reconcile did not run to an end."""
    error: str = ""
    trouble: Trouble | None = None
    error_summary: str = ""
    """The error without its message, for the key's history."""


def _ending_with(
    key: Key, verdict: Literal["done", "failed"], result: str, error: BaseException
) -> _Ending:
    return _Ending(verdict, result, describe(error), trouble_of(key, error), summarize(error))


_POSTPONED = _Ending(POSTPONED)
_SUCCESS, _REQUEUE_AFTER = _Ending(DONE, "success"), _Ending(DONE, "requeue_after")


class Passes:
    def __init__(
        self, dependencies: Dependencies, failures: Failures, trials: Trials, *, log_each: bool
    ) -> None:
        self._dependencies = dependencies
        self._failures = failures
        self._trials = trials
        self._log_each = log_each
        self._large = LargePasses()
        self._metrics = {name: ControllerMetrics(name) for name in dependencies.controllers}

    def run(self, claim: Claim) -> Outcome:
        """Never raises."""
        run = self._run_traced if tracing.spans else self._run
        if not claim.large_bytes:
            return run(claim)
        if not self._large.admit(claim.key.cluster, claim.large_bytes):
            return claim.hand_back(retry_delay_ms())
        try:
            return run(claim)
        finally:
            self._large.release(claim.key.cluster, claim.large_bytes)

    def _run_traced(self, claim: Claim) -> Outcome:
        assert tracing.spans
        trigger, traceparent = read_trigger(claim.trigger, claim.failures)
        waited = _waited(claim, time.monotonic())
        with tracing.spans.reconcile(claim.key, str(trigger), traceparent, waited) as span:
            outcome = self._run(claim)
            error = outcome.notable.error if outcome.notable else ""
            span.note_result(outcome.result or POSTPONED, error)
        return outcome

    def _run(self, claim: Claim) -> Outcome:
        started, cpu_before = time.monotonic(), time.thread_time()
        current = Pass(claim, self._dependencies)
        ending = self._reconcile(current)
        self._trials.end(claim)
        waited = _waited(claim, started)
        took = time.monotonic() - started
        if ending.result:
            self._metrics[claim.key.controller].observe(ending.result, waited, took)
        if self._log_each:
            ended = time.time()
            times = {"waited": waited, "began": ended - took, "ended": ended}
            Context(current).log.debug("reconciled", result=ending.result or POSTPONED, **times)
        # Reading the CPU clock is a system call, and a quick pass cannot have been costly.
        cpu_seconds = time.thread_time() - cpu_before if took > _COSTLY else 0
        is_notable = ending.error_summary or (current.write_log and current.write_log.writes)
        notable = _notable(current, ending, waited, took) if is_notable else None
        return _outcome(current, ending, cpu_seconds, notable)

    def _reconcile(self, current: Pass) -> _Ending:
        key = current.claim.key
        try:
            if not (settle_earlier_writes(current) and self._trials.begin(current)):
                return _POSTPONED
            run_reconcile(current)
        except TerminalError as error:
            self._failures.report_terminal(current, error)
            return _ending_with(key, DONE, TERMINAL, error)
        except BaseException as raised:  # `sys.exit` in a reconcile must not end the thread
            return self._fail(current, as_reported(raised))
        if current.expectations.results:
            self._failures.note_successful_write(current.claim)
        return _REQUEUE_AFTER if current.schedule.is_set else _SUCCESS

    def _fail(self, current: Pass, error: BaseException) -> _Ending:
        claim = current.claim
        if isinstance(error, Incomplete) and current.snapshot.awaited_views:
            return _POSTPONED
        current.schedule.again_after(_backoff(claim.failures, error))
        if isinstance(error, ApiError) and error.reason == "Conflict":
            return _ending_with(claim.key, FAILED, "requeue", error)  # the cache was just behind
        claim.was_throttled = isinstance(error, ApiError) and is_overload(error)
        is_outage = _is_outage(error) and not isinstance(error, Fenced)
        self._failures.report(claim, error, outage=is_outage)
        return _ending_with(claim.key, FAILED, "error", error)


def _waited(claim: Claim, started: float) -> float:
    """In Redis, and then in this worker."""
    return claim.waited_ms / 1000 + started - claim.claimed_at


def _notable(current: Pass, ending: _Ending, waited: float, took: float) -> NotablePass:
    trigger, _ = read_trigger(current.claim.trigger, current.claim.failures)
    log = current.write_log or WriteLog()
    details = Details(trigger, round(waited, 4), round(took, 4), log.writes, log.more_writes)
    if tracing.spans and tracing.spans.is_sampled():
        details.trace_id = tracing.spans.ids()["trace_id"]
    return NotablePass(
        result=ending.result or POSTPONED,
        error=ending.error_summary,
        is_bare_retry=trigger.is_retry and not log.writes,
        details=msgspec.msgpack.encode(details),
    )


def _outcome(
    current: Pass, ending: _Ending, cpu_seconds: float, notable: NotablePass | None
) -> Outcome:
    claim, state, resync = current.claim, current.state, current.controller.resync
    lacks_object = current.snapshot.lacks_own_object
    is_gone = lacks_object and (ending is _SUCCESS or ending is _REQUEUE_AFTER)
    streak = None if ending is _POSTPONED else slow_if_self_waking(current)
    # A pass whose update was refused would have written, so it ends no streak.
    is_quiet = ending is not _POSTPONED and not current.update_log.updates
    has_resync = resync and ending.result and not lacks_object
    return Outcome(
        key=claim.key.stored,
        token=claim.token,
        verdict=ending.verdict,
        priority=FRESH if ending.verdict == FAILED else claim.priority,
        delay_ms=math.ceil(1000 * current.schedule.delay) if current.schedule.is_set else None,
        resync_ms=_jittered_ms(resync) if resync and has_resync else None,
        object_is_gone=is_gone,
        expectations=current.expectations.results,
        awaited_views=current.snapshot.awaited_views,
        state=state.precious or state.unsaved,
        state_is_precious=state.precious is not None,
        rest_ms=_rest_ms(cpu_seconds),
        went_outside=current.outside.happened or state.precious is not None,
        result=ending.result,
        error=ending.error,
        trouble=ending.trouble,
        streak=None if is_gone else streak,
        ends_streak=claim.streak_history is not None and (is_gone or is_quiet),
        trigger=claim.trigger if ending is _POSTPONED else None,
        notable=notable,
    )


def _jittered_ms(seconds: float) -> int:
    """Up to a tenth longer, so that keys that were listed together do not all resync together."""
    return math.ceil(1000 * seconds * random.uniform(1, 1.1))


def _rest_ms(cpu_seconds: float) -> int:
    """A costly key that keeps changing rests for three times as long as its pass has computed.

    It then gets a quarter of a core, and not the whole worker.
    """
    return round(1000 * min(_LONGEST_REST, 3 * cpu_seconds)) if cpu_seconds > _COSTLY else 0


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.code in (401, 403, 429) or error.code >= 500 or error.reason == "NotServed"
    is_bug = isinstance(error, ScriptError)
    return isinstance(error, ClusterUnavailable | RedisUnavailable | Fenced) and not is_bug


def _backoff(earlier_failures: int, error: BaseException) -> float:
    # Somebody else's object of the same name is not watched, so its going enqueues nothing either.
    name_is_taken = isinstance(error, ApiError) and error.reason == "AlreadyExists"
    longest = _LONGEST_OUTAGE_BACKOFF if _is_outage(error) or name_is_taken else _LONGEST_BACKOFF
    delay: float = min(longest, _FIRST_BACKOFF * 2 ** min(earlier_failures, 20))
    if isinstance(error, ApiError) and error.retry_after:
        return max(delay, error.retry_after * random.uniform(1, 1.2))
    return delay
