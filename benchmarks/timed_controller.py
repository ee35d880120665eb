"""Reconciles that wait 50 ms, or that only compute if `BENCHMARK_ROUNDS` is set."""

import os
import time

from benchmarks.stopwatch import ROUNDS_VARIABLE, WAIT, Stopwatch
from benchmarks.waiting_controller import PodGroup
from kubeshard import Controller

timed, stopwatch = Controller("timed", PodGroup), Stopwatch()
rounds = int(os.environ.get(ROUNDS_VARIABLE, "0"))


@timed.reconcile
def wait_or_compute(group, ctx):
    stopwatch.begin()
    if rounds:
        sum(number * number for number in range(rounds))
    else:
        time.sleep(WAIT)
    stopwatch.end()
