"""What a running pass tells the work queue. Each call raises `Fenced` if the lease is gone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubeshard.key import Key
from kubeshard.store.connection import Store
from kubeshard.store.expectations.messages import Expectation
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.messages import FRESH, Claim, Echo, StoredState

_BEFORE_ACTING = Script("workqueue.before_acting")
_NOTE_TRIAL = Script("workqueue.note_trial")


class Intent(NamedTuple):
    """What a pass is about to do, and what must be in Redis before it does."""

    writes: Mapping[str, Expectation] = {}
    echoes: Sequence[Echo] = ()
    state: StoredState | None = None
    enqueue: Sequence[Key] = ()
    """Other keys, for `ctx.wake`."""
    enqueue_priority: int = FRESH


def before_acting(store: Store, claim: Claim, intent: Intent) -> None:
    store.of(claim.key.cluster).run(
        _BEFORE_ACTING,
        key=claim.key.stored,
        token=claim.token,
        priority=claim.priority,
        writes=intent.writes,
        echoes=intent.echoes,
        state=intent.state,
        enqueue=[key.stored for key in intent.enqueue],
        enqueue_priority=intent.enqueue_priority,
    )


def note_trial(store: Store, claim: Claim, inputs: str, beside: Sequence[Claim] | None) -> None:
    """`beside` are the suspects that already run on this worker, or None if this one won't run."""
    store.of(claim.key.cluster).run(
        _NOTE_TRIAL,
        key=claim.key.stored,
        token=claim.token,
        inputs=inputs,
        begins=beside is not None,
        beside=[each.key.stored for each in beside or ()],
    )
