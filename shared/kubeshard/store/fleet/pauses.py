"""Pauses. Workers claim no keys that one covers, so those stay due until it ends."""

import contextlib
import shlex
from collections.abc import Iterable

import msgspec

from kubeshard.errors import RedisFull, RedisUnavailable, SetupError
from kubeshard.key import SEPARATOR, scoped
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.rq_adapter.suspension import SUSPENDED
from kubeshard.store.scripts import Script

_SET_PAUSE = Script("fleet.set_pause", runs_when_full=True)
_ABSENT, _ENDLESS = -2, -1  # answers of PTTL


class Pause(msgspec.Struct):
    cluster: str
    """Empty for every cluster."""
    controller: str
    """Empty for every controller."""
    since: float | None = None
    """In seconds since 1970. `rq suspend` stores no time."""
    ends_in: float | None = None
    """The seconds that are left of an `rq suspend --duration`."""

    def covers(self, cluster: str, controller: str) -> bool:
        return self.cluster in ("", cluster) and self.controller in ("", controller)

    @property
    def resume_command(self) -> str:
        where = ["--cluster", self.cluster] if self.cluster else []
        return shlex.join(filter(None, ["kubeshard", "resume", self.controller, *where]))

    def __str__(self) -> str:
        parts = (self.controller, self.cluster and f"the cluster {self.cluster}")
        return " in ".join(filter(None, parts)) or "everything"


def pause(store: Store, *, cluster: str = "", controller: str = "") -> None:
    """With no names, this does what `rq suspend` does."""
    if SEPARATOR in cluster + controller:
        raise SetupError("no cluster or controller has a tab in its name")
    if not (cluster or controller):
        # A full Redis refuses this command. The pause is then stored like the others.
        with contextlib.suppress(RedisFull):
            store.command("SET", SUSPENDED, 1)
            return
    store.run(_SET_PAUSE, name=scoped(cluster, controller))


def resume(store: Store, *, cluster: str = "", controller: str = "") -> bool:
    """Ends exactly that pause. False if there was none."""
    ended = store.command("HDEL", store.key(keys.PAUSES), scoped(cluster, controller))
    if not (cluster or controller):
        ended += store.command("DEL", SUSPENDED)
    return bool(ended)


def pauses(store: Store) -> list[Pause]:
    found = stored_pauses(store)
    # On a Redis Cluster the flag may be on another primary, whose outage `overview` reports.
    with contextlib.suppress(RedisUnavailable):
        found = suspension(store) + found
    return found


def stored_pauses(store: Store) -> list[Pause]:
    """All but that of `rq suspend`."""
    words = store.command("HGETALL", store.key(keys.PAUSES))
    return [
        Pause(cluster, controller, int(since) / 1000)
        for name, since in sorted(zip(words[::2], words[1::2], strict=True))
        for cluster, controller in [name.decode().split(SEPARATOR)]
    ]


def suspension(store: Store) -> list[Pause]:
    """The pause of `rq suspend`, if there is one."""
    if (left := store.command("PTTL", SUSPENDED)) == _ABSENT:
        return []
    return [Pause("", "", ends_in=None if left == _ENDLESS else left / 1000)]


def is_paused(found: Iterable[Pause], cluster: str, controller: str) -> bool:
    return any(each.covers(cluster, controller) for each in found)
