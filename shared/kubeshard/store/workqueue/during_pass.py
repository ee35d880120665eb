"""What a running pass tells the work queue. Each call raises `Fenced` if the lease is gone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kubeshard.errors import Fenced, ScriptError
from kubeshard.key import Key
from kubeshard.store.combining import Combiner
from kubeshard.store.connection import Store
from kubeshard.store.expectations.messages import Expectation
from kubeshard.store.scripts import Script
from kubeshard.store.workqueue.messages import FRESH, Act, Claim, Echo, StoredState

_BEFORE_ACTING = Script("workqueue.before_acting")
_NOTE_TRIAL = Script("workqueue.note_trial")
_MOST_ACTS = 16  # in one script; each may have 32 writes

_combiners: WeakKeyDictionary[Store, Combiner[tuple[Store, Act], bool]] = WeakKeyDictionary()


class Intent(NamedTuple):
    """What a pass is about to do, and what must be in Redis before it does."""

    writes: Mapping[str, Expectation] = {}
    echoes: Sequence[Echo] = ()
    state: StoredState | None = None
    enqueue: Sequence[Key] = ()
    """Other keys, for `ctx.wake`."""
    enqueue_priority: int = FRESH


def before_acting(store: Store, claim: Claim, intent: Intent) -> None:
    store = store.of(claim.key.cluster)
    act = Act(
        claim.key.stored,
        claim.token,
        claim.priority,
        intent.writes,
        intent.echoes,
        [key.stored for key in intent.enqueue],
        intent.enqueue_priority,
        intent.state,
    )
    is_held = None
    # A state or a list of keys can be large, so only plain writes share a script.
    if not (act.state or act.enqueue):
        combiner = _combiners.get(store) or _combiners.setdefault(
            store, Combiner(_send, _MOST_ACTS)
        )
        # The fault may be another key's. Storing an act twice does no harm, so it is sent alone.
        with suppress(ScriptError):
            is_held = combiner.ask((store, act))
    if not (_send([(store, act)])[0] if is_held is None else is_held):
        raise Fenced("the lease has run out, or Redis has lost it")


def _send(calls: list[tuple[Store, Act]]) -> list[bool]:
    """All the calls have the same store."""
    return list(map(bool, calls[0][0].run(_BEFORE_ACTING, acts=[act for _, act in calls])))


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
