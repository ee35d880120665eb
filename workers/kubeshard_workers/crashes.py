"""Decides whether a key that may have killed a worker runs now, and tells Redis when it does.

A suspect is a key whose lease ran out during a pass, and its next pass is its trial. If it loses
its lease again with no other suspect running, it is blamed and paused. See suspects.lua.
"""

import threading
import time
from hashlib import blake2b

import msgspec

from kubeshard.api.text_values import encode_msgpack
from kubeshard.reconcile.current_pass import Pass
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.workqueue.during_pass import note_trial
from kubeshard.store.workqueue.messages import Claim, Suspicion
from kubeshard_workers.failures import Failures


class Trials:
    def __init__(self, store: Store, failures: Failures) -> None:
        self._store = store
        self._failures = failures
        self._running: dict[Claim, float] = {}
        """The suspects whose passes run here, each with its deadline."""
        self._lock = threading.Lock()

    def begin(self, current: Pass) -> bool:
        """Whether the pass may run. If the key is paused, schedules it for the end of the pause.

        A change to the key's object or to the controller's code ends the pause early.
        """
        claim = current.claim
        if claim.suspicion is None:
            return True
        suspicion = decode(Suspicion, claim.suspicion)
        inputs = _inputs(current)
        if suspicion.is_news:
            self._failures.blame(claim, suspicion.wait_ms / 1000)
        if suspicion.wait_ms and suspicion.inputs in ("", inputs):
            if suspicion.is_news:
                note_trial(self._store, claim, inputs, beside=None)
            current.schedule.again_after(suspicion.wait_ms / 1000)
            return False
        with self._lock:
            now = time.monotonic()
            beside = [other for other, deadline in self._running.items() if deadline > now]
            note_trial(self._store, claim, inputs, beside)
            self._running[claim] = current.deadline
        return True

    def end(self, claim: Claim) -> None:
        if claim.suspicion:
            with self._lock:
                self._running.pop(claim, None)


def _inputs(current: Pass) -> str:
    """A digest of the key's own objects and the controller's source, to notice a possible fix.

    The status is left out, because others may rewrite it all the time and each retry can kill a
    worker. The view's own decoder is not used, since it may be the code that crashes.
    """
    view, parts = current.controller.own_view, []
    for body in current.snapshot.bodies(view):
        obj = msgspec.msgpack.decode(body)
        obj = obj[0] if isinstance(obj, list) else obj
        if isinstance(obj, dict):  # and not the text of a decoding error
            obj.pop("status", None)
            obj["metadata"].pop("resourceVersion", None)
        parts.append(encode_msgpack(obj))
    parts = [current.controller.source_digest, *sorted(parts)]
    return blake2b(b"".join(parts), digest_size=12).hexdigest()
