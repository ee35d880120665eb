"""The check that comes before each write, and before each call to another service."""

import time
from collections.abc import Mapping, Sequence

from kubeshard.errors import Fenced
from kubeshard.key import Key
from kubeshard.reconcile.backend import Backend
from kubeshard.reconcile.key_state import KeyState
from kubeshard.reconcile.update_log import UpdateLog
from kubeshard.store.expectations.messages import Expectation
from kubeshard.store.workqueue.during_pass import Intent
from kubeshard.store.workqueue.messages import FRESH, Claim


class Lease:
    def __init__(
        self, claim: Claim, deadline: float, state: KeyState, updates: UpdateLog, backend: Backend
    ) -> None:
        self._claim = claim
        self.deadline = deadline
        """The monotonic time after which the pass may write no more."""
        self._state = state
        self._updates = updates
        self._backend = backend

    def check(
        self,
        writes: Mapping[str, Expectation] = {},
        enqueue: Sequence[Key] = (),
        priority: int = FRESH,
    ) -> None:
        """Raises `Fenced` if the pass has timed out, or if another worker may have its key by now.

        The same round trip stores the writes that are about to be sent, and what the pass has put.
        If the worker then dies, the next pass still knows of both.
        """
        if time.monotonic() >= self.deadline:
            raise Fenced(
                "the pass has outlasted KUBESHARD_PASS_TIMEOUT, or its controller's `timeout`, "
                "and may write no more"
            )
        echoes = self._updates.new_echoes(self._claim.key.cluster)
        intent = Intent(writes, echoes, self._state.unsaved, enqueue, priority)
        self._backend.before_acting(self._claim, intent)
        self._state.mark_saved()
        self._updates.mark_announced()
