"""Times handlers from inside their process, in the same way for kubeshard and for kopf."""

import itertools
import os
import time

WAIT = 0.05
COUNT_VARIABLE, ROUNDS_VARIABLE = "BENCHMARK_HANDLERS", "BENCHMARK_ROUNDS"
RESULT = "all handlers took"


class Stopwatch:
    """Prints the seconds from the start of the first handler to the end of the last."""

    def __init__(self):
        self._count = int(os.environ.get(COUNT_VARIABLE, "0"))
        self._ended = itertools.count(1)
        self._began_at = None

    def begin(self):
        self._began_at = self._began_at or time.perf_counter()

    def end(self):
        if next(self._ended) == self._count:
            print(RESULT, time.perf_counter() - self._began_at, flush=True)
