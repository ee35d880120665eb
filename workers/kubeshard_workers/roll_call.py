"""Finds other installations that serve the same controller in the same cluster.

An installation is one Redis with its producers and workers. Two of them share nothing but the
cluster, so each adds itself to a list on one Lease there, in order of arrival. This is the roll
call, and `ctx.is_first_installation` reports who heads the list.

An installation that is alone only reads the Lease. If there are several, each keeps changing its
entry as a heartbeat, and an entry that stops changing is removed. Each times that by its own clock,
so clock skew does not matter.

With `--namespaces`, there is a Lease in each served namespace, and an installation is first only
if it heads them all. One that serves the whole cluster looks for those Leases, and joins any that
lists one of its controllers. There it is a *guest*, and puts itself at the head: whether it is
first must not depend on an object that a tenant can edit.

An installation that loses Redis's data and all its workers at once has forgotten its id. It knows
its entry again by the database that is named there, as long as Redis itself has kept running.
"""

import contextlib
import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

import msgspec

from kubeshard.api.controller import Controller
from kubeshard.errors import ApiError, KubeshardError, RedisUnavailable
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.log import RecurringErrors, log
from kubeshard.manifests.permissions import ROLL_CALL_LEASE, roll_call_namespaces
from kubeshard.shortening import shorten
from kubeshard.store.connection import Store
from kubeshard.store.fleet.installation import RollCallDuty

_ANNOTATION = "kubeshard.dev/installations"
_WHEN_ALONE, _WITH_OTHERS = 5, 1  # seconds between reads of the Lease
# Seconds for which a read proves that we are first, and after which a silent entry is removed. The
# former is shorter, so two installations never both believe that they are first.
_FIRST_FOR, _GONE_AFTER = 12, 15
_LOOK_AROUND_EVERY, _LOOK_AROUND_IF_REFUSED = 10, 600  # seconds between searches for other Leases
_TIMEOUT = 5
_API = "/apis/coordination.k8s.io/v1"
_HOME = "default"
_FIRST_TICK, _TICK = 0.05, 1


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
        controllers: Sequence[Controller[Any]],
        confirmed: Callable[[], Mapping[str, Cluster]],
        recurring_errors: RecurringErrors,
    ) -> None:
        self._namespaces_of = {
            each.name: roll_call_namespaces(each, each.own_view.namespaces) for each in controllers
        }
        self._namespaces = set[str]().union(*self._namespaces_of.values())
        self._redis, self._recurring_errors = store.address, recurring_errors
        self._confirmed = confirmed
        self._duty = RollCallDuty(store, list(self._namespaces_of))
        self._findings: deque[tuple[str, str, dict[str, float]]] = deque()
        """A cluster, a namespace, and by controller until when we are first there."""
        self._first_until: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By subqueue, and then by namespace."""

    def run(self, stopping: threading.Event) -> None:
        callers: dict[tuple[Cluster, str], _Caller] = {}
        pause = _FIRST_TICK
        while not stopping.wait(pause):
            clusters, pause = self._confirmed(), min(2 * pause, _TICK)
            # Without Redis the callers carry on, so that the installation keeps its place.
            with contextlib.suppress(RedisUnavailable):
                duties = [clusters[name] for name in self._duty.renew(clusters, self._news())]
                leases = {(each, namespace) for each in duties for namespace in self._namespaces}
                leases |= {
                    (cluster, namespace)
                    for (cluster, _), caller in callers.items()
                    for namespace in caller.other_namespaces
                    if cluster in duties
                }
                for lease in callers.keys() - leases:
                    callers.pop(lease).stopping.set()
                for lease in leases - callers.keys():
                    callers[lease] = self._start_caller(*lease)
                    pause = _FIRST_TICK  # passes may be waiting for what it finds
        for caller in callers.values():
            caller.stopping.set()

    def _start_caller(self, cluster: Cluster, namespace: str) -> "_Caller":
        def publish(first_until: dict[str, float]) -> None:
            self._findings.append((cluster.name, namespace, first_until))

        is_guest = namespace not in self._namespaces
        controllers = [
            name for name, where in self._namespaces_of.items() if is_guest or namespace in where
        ]
        common = self._redis, self._duty, self._recurring_errors
        caller = _Caller(cluster, namespace, controllers, *common, None if is_guest else publish)
        threading.Thread(target=caller.run, name="roll call", daemon=True).start()
        return caller

    def _news(self) -> dict[str, float]:
        """By subqueue, until when we are first on all its Leases, if any has been read lately."""
        news = {}
        while self._findings:
            cluster, namespace, found = self._findings.popleft()
            for controller, until in found.items():
                known = self._first_until[subqueue := scoped(cluster, controller)]
                known[namespace] = until
                if not until or known.keys() == self._namespaces_of[controller]:
                    news[subqueue] = min(known.values())
        return news


class _Caller:
    """A thread that reads and updates one Lease."""

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        controllers: Sequence[str],
        redis: str,
        duty: RollCallDuty,
        recurring_errors: RecurringErrors,
        publish: Callable[[dict[str, float]], None] | None,
    ) -> None:
        """`publish` is None for a guest."""
        self._controllers = controllers
        self._redis, self._recurring_errors = redis, recurring_errors
        self._cluster, self._namespace = cluster, namespace
        self._path = f"{_API}/namespaces/{namespace}/leases/{ROLL_CALL_LEASE}"
        self._duty = duty
        self._publish = publish
        self._look_around_at = 0.0 if publish and not cluster.confinement else inf
        self.other_namespaces: set[str] = set()
        """Where we are to be a guest."""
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
            if self._publish:
                until = began + _FIRST_FOR
                self._publish({name: until if name in first else 0 for name in self._controllers})
            if began >= self._look_around_at:
                self._look_around()
            pause = _WITH_OTHERS if self._others else _WHEN_ALONE
        self._recurring_errors.forget(self)

    def _call(self) -> list[str]:
        """Returns the controllers that this installation is the first to serve."""
        lease = self._read()
        annotations, found = lease["metadata"].setdefault("annotations", {}), _roll_on(lease)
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

    def _look_around(self) -> None:
        """Finds the namespaces in which a confined installation has one of our controllers."""
        self._look_around_at = time.monotonic() + _LOOK_AROUND_EVERY
        # The API server's cache answers this. In etcd it would read the Lease of every node too.
        path = f"{_API}/leases?fieldSelector=metadata.name%3D{ROLL_CALL_LEASE}&resourceVersion=0"
        try:
            leases = msgspec.json.decode(self._cluster.request("GET", path, timeout=_TIMEOUT))
        except (KubeshardError, msgspec.DecodeError) as error:
            if isinstance(error, ApiError) and error.code == 403:
                self._look_around_at += _LOOK_AROUND_IF_REFUSED
                self._warn("an installation with --namespaces", error)
            return
        ours = self._our_entry({})
        self.other_namespaces = {
            lease["metadata"]["namespace"]
            for lease in leases["items"] or ()
            for name, entries in _roll_on(lease).items()
            if name in self._controllers and not all(map(ours.is_same, entries))
        }

    def _read(self) -> Any:
        try:
            return msgspec.json.decode(self._cluster.request("GET", self._path, timeout=_TIMEOUT))
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return {"metadata": {"name": ROLL_CALL_LEASE}}

    def _write(self, lease: Any) -> None:
        # A PUT creates a Lease too, and unlike a POST it can be permitted for one name only.
        try:
            self._cluster.request("PUT", self._path, lease, timeout=_TIMEOUT)
        except ApiError as error:
            if error.code == 422 and "metadata.resourceVersion" in str(error):
                raise ApiError("another worker has just created it", 409, "Conflict") from None
            raise

    def _our_entry(self, roll: _Roll) -> _Entry:
        """With a new beat, and with the oldest id that the installation is known to have had."""
        us, database = self._duty.installation, self._duty.database
        listed = [each for name in self._controllers for each in roll.get(name, ())]
        known = (each.installation for each in listed if each.database == database)
        oldest = min([us, *known]) if self._publish else us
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
        for each in (*entries, ours) if self._publish else (ours, *entries):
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
        where = "" if self._namespace == _HOME else f"the namespace {self._namespace} of "
        problem = (
            f"another installation, with Redis at {shorten(rivals[0][1].redis, 200)}, also serves "
            f"{', '.join(names)} in {where}the cluster {self._cluster.name}. "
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
        self._warn("a second installation", error)
        return list(self._controllers)

    def _warn(self, unnoticed: str, error: ApiError) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{unnoticed} would go unnoticed: {error} "
                "Apply the roles that `kubeshard rbac` prints.",
                cluster=self._cluster.name,
            )


def _roll_on(lease: Any) -> _Roll:
    try:
        text = (lease["metadata"].get("annotations") or {}).get(_ANNOTATION, "{}")
        return msgspec.json.decode(text, type=_Roll)
    except msgspec.DecodeError:  # edited by hand; every installation adds itself again
        return {}
