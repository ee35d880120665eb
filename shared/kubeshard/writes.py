"""Sends writes: each is fenced by the key's lease and recorded first, and its reply noted after."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubeshard.applied import MANAGER
from kubeshard.attempt import Attempt
from kubeshard.errors import ApiError
from kubeshard.expectations import SETTLED, expectation_key
from kubeshard.kube.cluster import Cluster
from kubeshard.view import View

STRICT = f"fieldManager={MANAGER}&fieldValidation=Strict"

_LARGEST_BATCH = 32
_FIRST_CREATE_TIMEOUT, _LONGEST_CREATE_TIMEOUT = 8, 60


class Write(NamedTuple):
    name: str
    state: str
    send: Callable[[float], str]
    """Takes a timeout, and returns the reply for the expectation."""


def create_timeout(attempt: Attempt) -> int:
    """A successor waits this long for a dead worker's create.

    It doubles with each failure, up to the server's own limit, for slow admission webhooks.
    """
    return min(_LONGEST_CREATE_TIMEOUT, _FIRST_CREATE_TIMEOUT << min(attempt.claim.failures, 3))


def send_all(
    attempt: Attempt, view: View | None, writes: Sequence[Write], timeout: float, cluster: Cluster
) -> None:
    """One, then two, then four at a time: if all would be refused, only one is sent.

    `view` is the one that will show the writes. Without one, nothing is recorded.
    """
    sent, size = 0, 1
    while batch := writes[sent : sent + size]:
        deadline = min(attempt.deadline, time.monotonic() + timeout)
        if view:
            _send_batch(attempt, view, batch, deadline, cluster)
        else:
            for write in batch:
                attempt.fence()
                write.send(deadline - time.monotonic())
        sent, size = sent + size, min(2 * size, _LARGEST_BATCH)


def _send_batch(
    attempt: Attempt, view: View, batch: Sequence[Write], deadline: float, cluster: Cluster
) -> None:
    keyed = {expectation_key(attempt.cluster.name, view, write.name): write for write in batch}
    attempt.fence({key: write.state for key, write in keyed.items()})

    def send(key: str) -> Exception | None:
        earlier = attempt.replies.pop(key, SETTLED)
        try:
            if (time_left := deadline - time.monotonic()) <= 0:
                attempt.replies[key] = earlier
                raise cluster.unavailable(TimeoutError("earlier writes still wait"))
            attempt.replies[key] = keyed[key].send(time_left)
        except Exception as error:
            # After a 5xx, as after a timeout, the write stays in doubt until a live read. So does
            # a conflict, which makes the key wait for the cache instead of trying again and again.
            if isinstance(error, ApiError) and error.code < 500 and error.reason != "Conflict":
                attempt.replies[key] = earlier
            return error
        return None

    # This thread sends whatever no sender has taken up, so that a pass gets on even while other
    # passes' batches keep all the senders busy.
    first, *others = keyed
    queued = {key: cluster.senders.submit(send, key) for key in others}
    errors = [send(first), *(send(key) for key, task in queued.items() if task.cancel())]
    errors += [task.result() for task in queued.values() if not task.cancelled()]
    if error := next(filter(None, errors), None):
        raise error
