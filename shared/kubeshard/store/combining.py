"""Lets the calls that several threads make at the same time share one round trip to Redis.

Starting a script costs Redis and the caller more than a small script's own work. A call that finds
no other under way is sent at once. Those that come meanwhile wait for it, and then go together.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Q = TypeVar("Q")
A = TypeVar("A")


class _Call(Generic[Q, A]):
    answer: A

    def __init__(self, question: Q) -> None:
        self.question = question
        self.error: BaseException | None = None
        self.must_send = False
        self.wait = threading.Lock()
        """Its thread waits for this, until it has its answer or has to send the next batch."""
        self.wait.acquire()


class Combiner(Generic[Q, A]):
    def __init__(self, send: Callable[[list[Q]], Sequence[A]], most: int) -> None:
        """`send` answers up to `most` questions, in their order.

        If it raises, so do the calls of that batch and all that are waiting.
        """
        self._send = send
        self._most = most
        self._lock = threading.Lock()
        self._waiting: deque[_Call[Q, A]] = deque()
        self._is_sending = False

    def ask(self, question: Q) -> A:
        call: _Call[Q, A] = _Call(question)
        with self._lock:
            self._waiting.append(call)
            must_wait, self._is_sending = self._is_sending, True
        if must_wait:
            call.wait.acquire()
        if call.must_send or not must_wait:
            self._send_next()
        if call.error:
            raise call.error
        return call.answer

    def _send_next(self) -> None:
        """Called by the thread whose call is the first that waits."""
        with self._lock:
            batch = [self._waiting.popleft() for _ in range(min(self._most, len(self._waiting)))]
        try:
            answers = self._send([call.question for call in batch])
            for call, answer in zip(batch, answers, strict=True):
                call.answer = answer
        except BaseException as error:
            # Otherwise a long line would wait out one timeout for each batch.
            with self._lock:
                batch += self._waiting
                self._waiting.clear()
            for call in batch:
                call.error = error
        for call in batch[1:]:
            call.wait.release()
        with self._lock:
            self._is_sending = bool(self._waiting)
            if self._waiting:
                self._waiting[0].must_send = True
                self._waiting[0].wait.release()
