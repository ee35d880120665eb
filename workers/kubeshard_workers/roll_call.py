"""Finds other installations that serve the same controller in the same cluster.

An installation is one Redis with its producers and workers. Two of them share nothing but the
cluster, so each adds itself to a list on one Lease there, in order of arrival. This is the roll
call, and `ctx.is_first_installation` reports who heads the list.

An installation that is alone only reads the Lease. If there are several, each keeps changing its
entry as a heartbeat, and an entry that stops changing is removed. Each times that by its own clock,
so clock skew does not matter.

An installation that loses Redis's data and all its workers at once has forgotten its id. It knows
its entry again by the database that is named there, as long as Redis itself has kept running.
"""

import contextlib
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from kubeshard.errors import ApiError, KubeshardError, RedisUnavailable
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.log import RecurringErrors, log
from kubeshard.manifests.permissions import ROLL_CALL_LEASE, ROLL_CALL_PATH
from kubeshard.store.connection import Store
from kubeshard.store.fleet.installation import RollCallDuty

_ANNOTATION = "kubeshard.dev/installations"
_WHEN_ALONE, _WITH_OTHERS = 5, 1  # seconds between reads of the Lease
# Seconds for which a read proves that we are first, and after which a silent entry is removed. The
# former is shorter, so two installations never both believe that they are first.
_FIRST_FOR, _GONE_AFTER = 12, 15
_TIMEOUT = 5
_TICK = 0.5


class _Entry(msgspec.Struct):
    installation: str
    redis: str
    """Its address, without a login, so that a person can tell which installation this is."""
    database: str
    """See `RollCallDuty.database`. Only one installation can be using it."""
    beat: str
    """A random value, which a live installation keeps changing."""

    def is_same(self, other: "_Entry") -> bool:
        return self.installation == other.installation or self.database == other.database


_Roll = dict[str, list[_Entry]]
"""By controller, the earliest first."""


class RollCall:
    """Redis picks one worker to do the roll call in each cluster. This runs this worker's part."""

    def __init__(
        self,
        store: Store,
        controllers: Sequence[str],
        confirmed: Callable[[], Mapping[str, Cluster]],
        recurring_errors: RecurringErrors,
    ) -> None:
        self._controllers = controllers
        self._redis, self._recurring_errors = store.address, recurring_errors
        self._confirmed = confirmed
        self._duty = RollCallDuty(store, controllers)
        self._findings: deque[dict[str, float]] = deque()

    def run(self, stopping: threading.Event) -> None:
        callers: dict[Cluster, _Caller] = {}
        while not stopping.wait(_TICK):
            clusters, first_until = self._confirmed(), dict[str, float]()
            while self._findings:
                first_until |= self._findings.popleft()
            # Without Redis the callers carry on, so that the installation keeps its place.
            with contextlib.suppress(RedisUnavailable):
                duties = {clusters[name] for name in self._duty.renew(clusters, first_until)}
                for cluster in callers.keys() - duties:
                    callers.pop(cluster).stopping.set()
                for cluster in duties - callers.keys():
                    caller = _Caller(
                        cluster,
                        self._controllers,
                        self._redis,
                        self._duty,
                        self._recurring_errors,
                        self._findings.append,
                    )
                    callers[cluster] = caller
                    threading.Thread(target=caller.run, name="roll call", daemon=True).start()
        for caller in callers.values():
            caller.stopping.set()


class _Caller:
    """A thread that reads and updates the Lease of one cluster."""

    def __init__(
        self,
        cluster: Cluster,
        controllers: Sequence[str],
        redis: str,
        duty: RollCallDuty,
        recurring_errors: RecurringErrors,
        publish: Callable[[dict[str, float]], None],
    ) -> None:
        self._controllers = controllers
        self._redis, self._recurring_errors = redis, recurring_errors
        self._cluster = cluster
        self._duty = duty
        self._publish = publish
        self._others: dict[tuple[str, str], tuple[str, float, bool]] = {}
        """By controller and installation: its beat, when that appeared, and if it ever changed."""
        self._has_warned = False
        self.stopping = threading.Event()

    def run(self) -> None:
        pause = 0.0
        while not self.stopping.wait(pause):
            began, pause = time.monotonic(), _WITH_OTHERS
            try:
                first = self._call()
            except ApiError as error:
                has_rival = any(lives for *_, lives in self._others.values())
                if error.code in (401, 409, 429) or error.code >= 500 or has_rival:
                    continue
                first = self._skip_roll_call(error)
            except (KubeshardError, msgspec.DecodeError):  # the watches and passes report outages
                pause = _WHEN_ALONE
                continue
            self._publish(
                {
                    scoped(self._cluster.name, name): began + _FIRST_FOR if name in first else 0
                    for name in self._controllers
                }
            )
            pause = _WITH_OTHERS if self._others else _WHEN_ALONE
        self._recurring_errors.forget(self)

    def _call(self) -> list[str]:
        """Returns the controllers that this installation is the first to serve."""
        lease = self._read()
        annotations = lease["metadata"].setdefault("annotations", {})
        try:
            found = msgspec.json.decode(annotations.get(_ANNOTATION, "{}"), type=_Roll)
        except msgspec.DecodeError:  # edited by hand; every installation adds itself again
            found = {}
        ours = self._our_entry(found)
        us = ours.installation
        self._note_beats(found, ours)
        roll = found | {
            name: self._updated_entries(name, found.get(name, []), ours)
            for name in self._controllers
        }
        if roll != found:
            annotations[_ANNOTATION] = msgspec.json.encode(roll).decode()
            self._write(lease)
        self._report(roll, us)
        return [name for name in self._controllers if roll[name][0].installation == us]

    def _read(self) -> Any:
        try:
            return msgspec.json.decode(
                self._cluster.request("GET", ROLL_CALL_PATH, timeout=_TIMEOUT)
            )
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return {"metadata": {"name": ROLL_CALL_LEASE}}

    def _write(self, lease: Any) -> None:
        # A PUT creates a Lease too, and unlike a POST it can be permitted for one name only.
        try:
            self._cluster.request("PUT", ROLL_CALL_PATH, lease, timeout=_TIMEOUT)
        except ApiError as error:
            if error.code == 422 and "metadata.resourceVersion" in str(error):
                raise ApiError("another worker has just created it", 409, "Conflict") from None
            raise

    def _our_entry(self, roll: _Roll) -> _Entry:
        """With a new beat, and with the oldest id that the installation is known to have had."""
        us, database = self._duty.installation, self._duty.database
        listed = [each for name in self._controllers for each in roll.get(name, ())]
        oldest = min([us, *(each.installation for each in listed if each.database == database)])
        if oldest != us:
            self._duty.recall(oldest)
        return _Entry(oldest, self._redis, database, secrets.token_hex(4))

    def _note_beats(self, roll: _Roll, ours: _Entry) -> None:
        now, before, self._others = time.monotonic(), self._others, {}
        for name in self._controllers:
            for entry in (each for each in roll.get(name, ()) if not each.is_same(ours)):
                key = name, entry.installation
                seen = before.get(key, (entry.beat, now, False))
                self._others[key] = seen if seen[0] == entry.beat else (entry.beat, now, True)

    def _updated_entries(
        self, controller: str, entries: list[_Entry], ours: _Entry
    ) -> list[_Entry]:
        """The list with a new beat for us and without dead entries. Unchanged if we are alone."""
        listed = [(each.installation, each.database) for each in entries]
        if listed == [(ours.installation, ours.database)]:
            return entries
        cutoff, live = time.monotonic() - _GONE_AFTER, []
        for each in (*entries, ours):
            if each.is_same(ours):
                if ours not in live:
                    live.append(ours)
            elif self._others[controller, each.installation][1] > cutoff:
                live.append(each)
        return live

    def _report(self, roll: _Roll, us: str) -> None:
        """Reports the other installations whose beat we have seen change.

        An entry that never changes may be our own, from before a move to another Redis.
        """
        rivals = [
            (name, each)
            for name in self._controllers
            for each in roll[name]
            if each.installation != us and self._others[name, each.installation][2]
        ]
        if not rivals:
            self._recurring_errors.clear(self, cluster=self._cluster.name)
            return
        names = list(dict.fromkeys(name for name, _ in rivals))
        is_first = all(roll[name][0].installation == us for name in names)
        problem = (
            f"another installation, with Redis at {rivals[0][1].redis}, also serves "
            f"{', '.join(names)} in the cluster {self._cluster.name}. "
            f"This one came {'first' if is_first else 'later'}. "
            "They overwrite each other's work, so stop one of them."
        )
        self._recurring_errors.report_in_status(
            self, KubeshardError(problem), cluster=self._cluster.name
        )

    def _skip_roll_call(self, error: ApiError) -> list[str]:
        """Assumes that we are first, because the Lease cannot be used.

        Older RBAC roles do not grant access to it, and controllers that wait for
        `ctx.is_first_installation` must still work under them.
        """
        self._others = {}
        self._recurring_errors.forget(self)
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"a second installation would go unnoticed: {error} "
                "Apply the roles that `kubeshard rbac` prints.",
                cluster=self._cluster.name,
            )
        return list(self._controllers)
