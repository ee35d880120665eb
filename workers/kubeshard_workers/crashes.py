"""Decides whether a suspect's pass runs, and tells Redis when it does. See suspects.lua."""

import threading
import time
from hashlib import blake2b

import msgspec

from kubeshard.attempt import Attempt
from kubeshard.store.queue import Claim
from kubeshard_workers.failures import Failures


class Trials:
    def __init__(self, failures: Failures) -> None:
        self._failures = failures
        self._running: dict[Claim, float] = {}
        """The suspects whose passes run here, each with its deadline."""
        self._lock = threading.Lock()

    def begin(self, attempt: Attempt) -> bool:
        """False if the key is blamed and has to wait. It is then set to run after its pause."""
        claim = attempt.claim
        if (suspicion := claim.suspicion) is None:
            return True
        inputs = _inputs(attempt)
        if suspicion.is_news:
            self._failures.blame(claim, suspicion.wait_ms / 1000)
        if suspicion.wait_ms and suspicion.inputs in ("", inputs):
            if suspicion.is_news:
                attempt.queue.note_trial(claim, inputs, beside=None)
            attempt.again_after(suspicion.wait_ms / 1000)
            return False
        with self._lock:
            now = time.monotonic()
            beside = [other for other, deadline in self._running.items() if deadline > now]
            attempt.queue.note_trial(claim, inputs, beside)
            self._running[claim] = attempt.deadline
        return True

    def end(self, claim: Claim) -> None:
        if claim.packed_suspicion:
            with self._lock:
                self._running.pop(claim, None)


def _inputs(attempt: Attempt) -> str:
    """A digest that an edit of the key's own objects changes, and so does one of the controller.

    A status is left out: others may rewrite it all the time, and each try can cost a worker. The
    view's own decoder is not used, since it may be what kills.
    """
    view, parts = attempt.controller.own_view, []
    for body in attempt.read(view, attempt.claim.key.name):
        obj = msgspec.msgpack.decode(body)
        obj = obj[0] if isinstance(obj, list) else obj
        if isinstance(obj, dict):  # and not the text of a decoding error
            obj.pop("status", None)
            obj["metadata"].pop("resourceVersion", None)
        parts.append(msgspec.msgpack.encode(obj))
    parts = [attempt.controller.source_digest, *sorted(parts)]
    return blake2b(b"".join(parts), digest_size=12).hexdigest()
