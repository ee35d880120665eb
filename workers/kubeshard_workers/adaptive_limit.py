"""Finds how many passes of one subqueue should run at once, much as TCP finds its window.

The limit changes between *rounds*. A round times about as many passes as the limit allows at once.
While keys wait, some rounds are *trials* of a higher or a lower limit. A higher one is kept if it
raises the throughput, and a lower one if it costs little. Each trial that is kept makes the next
step larger, and each that is not makes the next trial later. A 429, or more failures than usual,
cuts the limit without waiting for the end of the round.

There is no I/O here, and no clock: callers give the time.
"""

import math
from dataclasses import dataclass
from enum import Enum

from kubeshard.settings import INITIAL_CONCURRENCY

# A step is a share of the limit. One that is much smaller than `_STEP` changes the latency by less
# than chance does, so it is only used to approach a limit at which passes have failed.
_CAREFUL_STEP, _STEP, _DOUBLING = 1 / 32, 1 / 4, 1.0
_CUT_TO = 0.7
# The pause between two trials grows to this many rounds, or to this many seconds if that is more.
# A trial that fails costs CPU, and with quick passes chance makes some of them succeed.
_LONGEST_PAUSE, _LONGEST_PAUSE_SECONDS = 8, 4
_CONGESTED = 2  # times the latency without load
_OTHER_WORK = 8  # times that: more than other workers' load explains
_OVERDUE_FAILURES = 5  # if this many usual failures stay away, they are no longer usual
_FORGET_AFTER = 30
LEAST_PATIENCE, _MOST_PATIENCE = 0.25, 2.0


class Result(Enum):
    SUCCEEDED = 1
    FAILED = 2
    THROTTLED = 3
    NEITHER = 4
    """Such as a conflict, or a pass that was postponed. It says nothing about the load."""


@dataclass(slots=True)
class _Round:
    limit: int
    timed: range
    """The numbers of the passes that it times. Waiting for these, and not for the first few that
    end, keeps quick passes from hiding the slow ones."""
    is_lowered: bool
    """Whether it follows a cut, or is a trial of a lower limit."""
    is_second_try: bool = False
    filled_at: float = math.inf
    """When the last of the timed passes began."""
    keys_waited: bool = False
    most_running: int = 0
    ended: int = 0
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0
    """Of the timed passes that have succeeded."""
    all_ended: int = 0
    all_failed: int = 0
    """These two also count passes that are not timed."""

    @property
    def latency(self) -> float:
        return self.seconds / self.succeeded

    @property
    def throughput(self) -> float:
        """Successes a second, by Little's law. A failure counts as if it took as long as those."""
        at_once = min(self.limit, self.most_running)  # a limit that is not reached gains nothing
        return at_once / self.latency * self.succeeded / (self.succeeded + self.failed)


class AdaptiveLimit:
    """Not safe for several threads at once."""

    value: int
    _round: _Round
    _before: _Round | None
    """During a trial, the round with which it is compared."""
    _unloaded: float
    """The latency while this subqueue adds little load."""
    _step: float
    _goes_up: bool
    """These two describe the next trial."""
    _pause_left: int
    """The rounds until then."""
    _pause: int
    """What `_pause_left` becomes if that trial is given up."""

    def __init__(self, most: int) -> None:
        self.may_rise = True
        """The owner clears it while the worker has no CPU or memory to spare."""
        self._most = most
        self._begun = 0
        self._first_since_cut = 0
        """Earlier passes ran under a higher limit, so their failures cause no further cut."""
        self._usual_failures = 0.0
        """The share of passes that fail whatever the load."""
        self._since_failure = 0
        self._mean, self._mean_square = 0.0, 0.0
        """Moving averages of the seconds that passes take."""
        self._averaged = 0
        self._needed_at = 0.0
        self._start_over()

    @property
    def patience(self) -> float:
        """The seconds after which a pass is slower than usual, and may be stuck."""
        usual = self._mean_square / self._mean if self._mean else 0  # long passes weigh more
        return min(_MOST_PATIENCE, max(LEAST_PATIENCE, 4 * usual))

    def note_waiting_keys(self) -> None:
        """The queue had at least as many keys as the limit had room for."""
        self._round.keys_waited = True

    def begin(self, now: float, running: int) -> int:
        """`running` includes this pass. Returns the pass's number, for `end`."""
        number, current = self._begun, self._round
        self._begun += 1
        current.most_running = max(current.most_running, running)
        if self._begun == current.timed.stop:
            current.filled_at = now
        return number

    def end(self, now: float, number: int, seconds: float, result: Result) -> None:
        current = self._round
        if result is Result.SUCCEEDED:
            self._averaged = weight = min(self._averaged + 1, 128)
            self._mean += (seconds - self._mean) / weight
            self._mean_square += (seconds * seconds - self._mean_square) / weight
        if number >= self._first_since_cut and self._shows_overload(result):
            self._needed_at = now
            self._cut()
            return
        if number in current.timed:
            current.ended += 1
            if result is Result.SUCCEEDED:
                current.succeeded += 1
                current.seconds += seconds
            elif result is not Result.NEITHER:
                current.failed += 1
        size = len(current.timed)
        if current.ended == size or (
            2 * current.ended > size and now - current.filled_at > self.patience
        ):
            self._end_round(now)

    def _shows_overload(self, result: Result) -> bool:
        """Counts the result. Some keys fail whatever the load, so only a clear excess counts."""
        current, failed = self._round, result is Result.FAILED
        if result is Result.THROTTLED:
            return True
        current.all_ended += 1
        current.all_failed += failed
        if not self._is_raised:
            self._learn_usual_failures(failed=failed)
        if not failed or not (current.keys_waited or current.most_running > INITIAL_CONCURRENCY):
            return False
        expected = self._usual_failures * max(current.all_ended, self.value)
        return current.all_failed > expected + 3 * math.sqrt(expected) + (not self._is_raised)

    def _learn_usual_failures(self, *, failed: bool) -> None:
        # If failures that the load causes came to count as usual, the limit would creep up with
        # them. So under load, only those count that go on after the limit has been lowered.
        if self._round.is_lowered or not self._round.keys_waited:
            self._usual_failures += (failed - self._usual_failures) / max(200, 4 * self.value)
        self._since_failure = 0 if failed else self._since_failure + 1
        if self._usual_failures * self._since_failure > _OVERDUE_FAILURES:
            self._usual_failures = _OVERDUE_FAILURES / self._since_failure

    @property
    def _is_raised(self) -> bool:
        return self._before is not None and self._before.limit < self.value

    def _cut(self) -> None:
        if self._before and self._is_raised:
            self._give_up(self._before, _CAREFUL_STEP)
        else:
            self._before, self._step, self._pause_left = None, _CAREFUL_STEP, 1
            in_use = self.value if self._round.keys_waited else self._round.most_running
            self._start_round(int(_CUT_TO * min(self.value, in_use or self.value)), is_lowered=True)
        self._first_since_cut = self._begun

    def _end_round(self, now: float) -> None:
        ended, before = self._round, self._before
        if not (ended.keys_waited and 2 * ended.most_running > ended.limit and ended.succeeded):
            # The limit was not what held the passes back, so the round says nothing about it.
            self._before = None
            if now - self._needed_at > _FORGET_AFTER:
                self._start_over()
            else:
                self._start_round(before.limit if before else self.value)
            return
        self._needed_at = now
        self._learn_unloaded_latency(ended)
        # Where workers share a service that queues, each gains by sending more, but only at the
        # others' cost. So trials alone would raise every limit without end.
        is_congested = ended.latency > _CONGESTED * self._unloaded
        if before:
            self._judge_trial(before, ended, is_congested=is_congested)
        elif is_congested and self.value > INITIAL_CONCURRENCY:
            self._start_round(max(INITIAL_CONCURRENCY, int(_CUT_TO * self.value)))
        elif self._pause_left:
            self._pause_left -= 1
            self._start_round(self.value)
        else:
            self._start_trial(ended)

    def _learn_unloaded_latency(self, ended: _Round) -> None:
        is_unloaded = ended.limit <= INITIAL_CONCURRENCY
        if not self._unloaded or (is_unloaded and ended.latency > _OTHER_WORK * self._unloaded):
            self._unloaded = ended.latency
        elif ended.latency < self._unloaded:
            self._unloaded += (ended.latency - self._unloaded) / 2
        elif is_unloaded:
            # The work may have become slower for good. Believe that only gradually, so that other
            # workers have time to back off too if the cause is their load.
            self._unloaded = min(ended.latency, 1.1 * self._unloaded)

    def _judge_trial(self, before: _Round, trial: _Round, *, is_congested: bool) -> None:
        """The higher of the two limits wins if it brings half of what it would at best."""
        low, high = (before, trial) if self._is_raised else (trial, before)
        is_worth_it = high.throughput / low.throughput > (1 + high.limit / low.limit) / 2
        if self._is_raised == (is_worth_it and not is_congested):
            self._step, self._pause = min(_DOUBLING, 2 * self._step), 1
            self._start_trial(trial)
        elif self._is_raised and not trial.is_second_try:
            # The added passes may only have been slow because each had to open a connection.
            self._start_round(self.value)
            self._round.is_second_try = True
        else:
            self._give_up(before, min(self._step, _STEP))

    def _give_up(self, before: _Round, next_step: float) -> None:
        self._goes_up, self._before, self._step = not self._is_raised, None, next_step
        seconds_a_round = 2 * before.latency
        longest = max(_LONGEST_PAUSE, int(_LONGEST_PAUSE_SECONDS / max(0.001, seconds_a_round)))
        self._pause_left, self._pause = self._pause, min(longest, 2 * self._pause)
        self._start_round(before.limit)

    def _start_trial(self, last: _Round) -> None:
        # Passes that are merely slow do no harm, so only failures lead below the initial limit.
        least = 1 if last.failed else min(self.value, INITIAL_CONCURRENCY)
        lower = max(least, int(self.value / (1 + max(_STEP, self._step))))
        higher = min(self._most, math.ceil(self.value * (1 + self._step)))
        if not self.may_rise or last.latency > _CONGESTED * self._unloaded:
            higher = self.value
        self._goes_up = self._goes_up or lower == self.value
        limit = higher if self._goes_up else lower
        if limit == self.value:
            self._before = None
        else:
            self._before = last
        self._start_round(limit, is_lowered=limit < self.value)

    def _start_over(self) -> None:
        self._before, self._unloaded = None, 0
        self._step, self._goes_up = _DOUBLING, True
        self._pause, self._pause_left = 1, 0
        self._start_round(INITIAL_CONCURRENCY)

    def _start_round(self, limit: int, *, is_lowered: bool = False) -> None:
        self.value = limit = max(1, limit)
        # A doubling has an effect that few passes show, and a backlog should not wait for more.
        size = max(INITIAL_CONCURRENCY, limit // 2) if self._step == _DOUBLING else 2 * limit
        if self._mean:  # the more passes differ, the more it takes to know their mean
            variation = self._mean_square / self._mean**2 - 1
            size = max(size, int(min(64 * variation, 16 * limit)))
        self._round = _Round(limit, range(self._begun, self._begun + size), is_lowered)
