"""The state of the daemons, for `status` and `explain`."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from kubeshard.key import SEPARATOR, Key
from kubeshard.store.connection import Store
from kubeshard.store.daemons.messages import ENDED, FAILING, RELEASED, ObjectDaemon, SubqueueDaemons
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_READ_SUBQUEUES = Script("daemons.read_subqueues", runs_when_full=True)
_READ_OBJECT = Script("daemons.read_object", runs_when_full=True)
_LONG_WAIT = 5  # seconds; in a healthy installation a new daemon starts within two


class Daemons(msgspec.Struct):
    """Those of one controller in one cluster."""

    cluster: str
    controller: str
    running: int
    waiting: int
    """For a worker."""
    failing: int
    ended: int
    workers: dict[str, int]
    """How many each holds."""
    errors: dict[str, str]
    """By object, for some of those that are failing."""
    unserved_for: float
    """Seconds since a worker last took one, or found none waiting."""


class DaemonState(msgspec.Struct):
    """Of one object."""

    state: str
    worker: str
    error: str

    @property
    def is_trouble(self) -> bool:
        return self.state in (FAILING, "waiting")

    def __str__(self) -> str:
        if self.state == FAILING:
            return f"Its daemon is failing on {self.worker}: {self.error}"
        if self.state == ENDED:
            return "Its daemon has ended. It starts again if the object changes."
        if self.worker:
            return f"Its daemon is running on {self.worker}."
        return "Its daemon waits for a worker."


def daemons_in(partition: Store, served: Collection[str]) -> list[Daemons]:
    """`served` are the controllers of the live workers."""
    found = map(_summarise, decode(list[SubqueueDaemons], partition.run(_READ_SUBQUEUES)))
    # If workers have the controller and none asks for its daemons, a deploy has removed them.
    return [each for each in found if each.workers or each.controller not in served]


def daemon_of(store: Store, key: Key) -> DaemonState | None:
    if (reply := store.of(key.cluster).run(_READ_OBJECT, key=key.stored)) is None:
        return None
    worker, state, error = decode(ObjectDaemon, reply)
    return DaemonState("waiting" if state == RELEASED else state, worker, error)


def daemon_problems(found: Sequence[Daemons]) -> Iterator[str]:
    for each in found:
        whose = f"{each.controller} in {each.cluster}"
        if not each.workers:
            yield f"No worker runs the daemons of {whose}."
        elif each.waiting and each.unserved_for > _LONG_WAIT:
            yield f"Daemons of {whose} that wait for a worker: {each.waiting:,}."
        if each.failing:
            yield f"Daemons of {whose} that are failing: {each.failing:,}."


def _summarise(found: SubqueueDaemons) -> Daemons:
    cluster, controller = found.subqueue.split(SEPARATOR)
    held = sum(each.daemons for each in found.shares)
    return Daemons(
        cluster=cluster,
        controller=controller,
        running=max(0, held - found.failing - found.ended),
        waiting=found.total - held,
        failing=found.failing,
        ended=found.ended,
        workers=dict(sorted(found.shares)),
        errors=dict(sorted(found.failures)),
        unserved_for=found.unserved_ms / 1000,
    )
