"""Makes a failing key visible: in the log, in the index of unwell keys, and in RQ."""

import contextlib
import os
import sys
import traceback

import redis

import kubeshard
from kubeshard.errors import (
    DecodeError,
    KubeshardError,
    RedisUnavailable,
    ScriptError,
    TerminalError,
)
from kubeshard.key import Key
from kubeshard.log import RecurringErrors, log
from kubeshard.reconcile.current_pass import Pass
from kubeshard.shortening import shorten
from kubeshard.store.connection import Store
from kubeshard.store.rq_adapter.jobs import list_failure
from kubeshard.store.unwell.messages import FAILING, STOPPED, UNDECODABLE, Trouble
from kubeshard.store.workqueue.history import last_error
from kubeshard.store.workqueue.messages import Claim
from kubeshard_workers.causes import cause_of

# A key enters RQ's failed registry after this many failures in a row. Fewer are common and usually
# pass by themselves.
_LISTED_FROM = 5
_LIBRARY = kubeshard.__path__[0] + os.sep
_LONGEST_CAUSE = 500
_LONGEST_TRACEBACK = 4000


class Failures:
    def __init__(self, store: Store, recurring_errors: RecurringErrors) -> None:
        self._store = store
        self._recurring_errors = recurring_errors

    def report(self, claim: Claim, error: BaseException, *, outage: bool) -> None:
        key = claim.key
        if isinstance(error, RedisUnavailable) and not isinstance(error, ScriptError):
            return  # the dispatcher reports it
        where = {"cluster": key.cluster, "controller": key.controller}
        if outage and isinstance(error, KubeshardError):
            # An outage fails all keys alike, so it is logged once per cluster and controller.
            self._recurring_errors.report(key[:2], error, **where)
        elif claim.failures == 0 or self._differs_from_last_error(key, error):
            log.error(
                f"reconcile failed: {error}",
                **where,
                key=key.name,
                failures=claim.failures + 1,
                exc_info=None if isinstance(error, KubeshardError) else error,
            )
        if claim.failures + 1 >= _LISTED_FROM:
            self._add_to_failed_registry(claim, error)

    def report_terminal(self, current: Pass, error: TerminalError) -> None:
        key = current.claim.key
        if self._differs_from_last_error(key, error):
            where = {"cluster": key.cluster, "controller": key.controller, "key": key.name}
            log.warning(
                f"reconcile refused, until the next change, resync or deploy: {error}", **where
            )
        with contextlib.suppress(KubeshardError):  # such as an object that does not fit its view
            if current.events.are_enabled and (obj := current.snapshot.owner()):
                current.events.record(obj, error.reason, str(error), warning=True, once=True)

    def blame(self, claim: Claim, pause: float) -> None:
        """Reports a key that has been found to kill workers, and is paused for `pause` seconds."""
        key = claim.key
        problem = KubeshardError(
            f"{key} kills its worker, or stalls it for longer than a lease. It is paused for "
            f"{pause:.0f} s, or until an edit, a deploy or `kubeshard requeue`."
        )
        log.error(str(problem), cluster=key.cluster, controller=key.controller, key=key.name)
        self._add_to_failed_registry(claim, problem)

    def note_successful_write(self, claim: Claim) -> None:
        """An outage that was logged for the key's cluster and controller is over."""
        key = claim.key
        self._recurring_errors.clear(key[:2], cluster=key.cluster, controller=key.controller)

    def _differs_from_last_error(self, key: Key, error: BaseException) -> bool:
        """Whether the key's last pass, on any worker, ended with another error or with none."""
        with contextlib.suppress(RedisUnavailable):
            return last_error(self._store, key) != describe(error)
        return True

    def _add_to_failed_registry(self, claim: Claim, error: BaseException) -> None:
        with contextlib.suppress(redis.RedisError):
            list_failure(self._store.client, claim.shard, claim.key, _readable_traceback(error))


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, KubeshardError) else f"{type(error).__name__}: {error}"
    return shorten(text, _LONGEST_CAUSE).encode(errors="replace").decode()


def trouble_of(key: Key, error: BaseException) -> Trouble:
    state = UNDECODABLE if isinstance(error, DecodeError) else FAILING
    return Trouble(
        STOPPED if isinstance(error, TerminalError) else state,
        cause_of(key, describe(error)) or type(error).__name__,
        _readable_traceback(error),
    )


def _readable_traceback(error: BaseException) -> str:
    """A traceback that begins with the controller's frames."""
    report = traceback.TracebackException.from_exception(error)
    is_ours = isinstance(error, KubeshardError)
    if theirs := [frame for frame in report.stack[1:] if not frame.filename.startswith(_LIBRARY)]:
        report.stack[:] = theirs if is_ours else report.stack[report.stack.index(theirs[0]) :]
    text = "".join(report.format(chain=not is_ours))
    for folder in sorted(filter(None, sys.path), key=len, reverse=True):
        text = text.replace(f'File "{folder}{os.sep}', 'File "')
    return shorten(text, _LONGEST_TRACEBACK).encode(errors="replace").decode()
