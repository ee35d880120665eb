"""What a pass waits for, and whether it has called a service other than Kubernetes."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from kubeshard.log import log
from kubeshard.store.workqueue.messages import OUTSIDE, Claim


class OutsideCalls:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._waits: dict[object, str] = {}
        """An `async` function may have several, which end in any order."""
        self.happened = False
        """Once true, the pass's writes may be saving a result that could not be had again."""

    def call(self) -> AbstractContextManager[None]:
        self.happened = True
        return self.waiting_on(OUTSIDE)

    @contextmanager
    def waiting_on(self, what: str) -> Iterator[None]:
        """Says why the thread is held up, so that the worker can start another in its place."""
        claim, wait = self._claim, object()
        self._waits[wait] = what
        claim.waits_since, claim.waits_on = time.monotonic(), what
        try:
            yield
        finally:
            del self._waits[wait]
            claim.waits_on = [None, *self._waits.values()][-1]

    def report_loss(self, what: str, cause: str, **details: object) -> None:
        """Called when a write fails. After a call outside, it may have held the only result."""
        if self.happened:
            cluster, controller, name = self._claim.key
            log.warning(
                f"{what} could not be written after a call outside, whose result may be lost. "
                + cause,
                cluster=cluster,
                controller=controller,
                key=name,
                **details,
            )
