"""Stops a worker from acting on the wrong cluster when its kubeconfig differs from the producers'.

If `prod` is one cluster to the producers and another to a worker, the worker would read the first
from the cache and write to the second. So it compares each cluster's identity, the UID of
`kube-system`, with the one that the producers have stored in Redis.

That is enforced in two places. The worker sends its UIDs whenever it claims keys, and Redis gives
it keys only for clusters that match. And every request to a cluster first passes `_gate`, which
also covers `ctx.client` for other clusters, Events, and a kubeconfig that changes during a pass.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kubeshard.api.confinement import namespaces_in
from kubeshard.api.controller import Controller
from kubeshard.errors import KubeshardError, RedisUnavailable, WrongCluster
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.fleet import Fleet
from kubeshard.kube.identity import Identity, IdentityReader
from kubeshard.log import RecurringErrors, log
from kubeshard.store.connection import Store
from kubeshard.store.fleet.cluster_names import read_names
from kubeshard.store.fleet.messages import Settled
from kubeshard.store.history.messages import RECOVERY
from kubeshard.store.workqueue.queue import Reach
from kubeshard.store.workqueue.requeue import requeue

SAME, OTHER, UNKNOWN, UNWATCHED = "same", "other", "unknown", "unwatched"
"""How a worker's cluster compares with the producers' cluster of the same name.

It is UNKNOWN if the producers have not reached theirs yet, and UNWATCHED if none has that name.
"""

_COMPARE_EVERY = 1
_REREAD_WHILE_WRONG = 2
_GATE_WAITS = 1


@dataclass
class _Check:
    reader: IdentityReader
    identity: Identity | None = None
    verdict: str = ""
    """The result of comparing `identity`. Only a match ends OTHER, so a flush of Redis does not."""
    uid: str | bool = False
    """Sent with each claim. True accepts any cluster, as no UID is known; False accepts none."""
    open_for: str | None = None
    """The server address that has passed the check. None blocks all requests."""
    last_accepted: Identity | None = None
    """The last identity under which this worker was given keys."""
    producers_uid: str = ""


class IdentityCheck:
    def __init__(
        self,
        store: Store,
        clusters: Fleet,
        controllers: Sequence[Controller[Any]],
        recurring_errors: RecurringErrors,
        on_change: Callable[[Reach], None],
    ) -> None:
        self._store = store
        self._clusters = clusters
        self._controllers = controllers
        self._recurring_errors = recurring_errors
        self._on_change = on_change
        self._checks: dict[str, _Check] = {}
        self._attention = threading.Event()
        self._compared = threading.Condition()
        self._reach = Reach({})

    def guard(self, cluster: Cluster) -> None:
        cluster.gate = partial(self._gate, cluster)

    def confirmed(self) -> dict[str, Cluster]:
        checks = self._checks.items()
        return {name: each.reader.cluster for name, each in checks if each.verdict == SAME}

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self._attention.clear()
            self._follow_fleet()
            with contextlib.suppress(RedisUnavailable):  # the dispatcher reports it
                self._compare()
            self._publish()
            with self._compared:
                self._compared.notify_all()
            self._attention.wait(_COMPARE_EVERY)

    def _gate(self, cluster: Cluster, server: str) -> None:
        """Runs before each request.

        Raises `WrongCluster` unless this address has passed the check.
        """

        def is_open() -> bool:
            check = self._checks.get(cluster.name)
            return bool(check and check.open_for == server and check.reader.cluster is cluster)

        if is_open():
            return
        check = self._checks.get(cluster.name)
        if check and check.identity and check.identity.server != server:
            check.reader.refresh(0)
        # The last comparison may be a second old, so ask for another and wait briefly. That is
        # pointless if the cluster is known to be wrong, or its identity cannot be read.
        if not (check and (check.verdict == OTHER or check.reader.error)):
            with self._compared:
                self._attention.set()
                if self._compared.wait_for(is_open, _GATE_WAITS):
                    return
        raise WrongCluster(self._problem(cluster.name, check), cluster.name)

    def _follow_fleet(self) -> None:
        clusters, before = self._clusters.snapshot(), self._checks
        checks = {}
        for name, cluster in clusters.items():
            if not (check := before.get(name)) or check.reader.cluster is not cluster:
                reader = IdentityReader(cluster, self._attention.set, both=False)
                check = _Check(reader, last_accepted=check.last_accepted if check else None)
            if check.verdict == OTHER:  # it may have been rebuilt
                check.reader.refresh(_REREAD_WHILE_WRONG)
            else:
                check.reader.refresh()
            checks[name] = check
        for name in before.keys() - checks.keys():
            self._recurring_errors.forget(("identity", name))
        self._checks = checks

    def _compare(self) -> None:
        for name, check in self._checks.items():
            if (found := check.reader.found) and found != check.identity:
                check.identity, check.verdict, check.open_for = found, "", None
                check.uid = found.uid
                if not found.uid:
                    _warn_of_old_roles(name, found)
        identified = [name for name, check in self._checks.items() if check.identity]
        for name, settled in read_names(self._store, identified).items():
            self._judge(name, self._checks[name], settled)

    def _judge(self, name: str, check: _Check, settled: Settled) -> None:
        assert check.identity
        verdict = _verdict(check.identity, settled)
        check.producers_uid = settled.uid or check.producers_uid
        # This worker may not read the UID. If the fallback check matches, it sends the producers'.
        if not check.identity.uid:
            check.uid = verdict == SAME and (settled.uid or True)
        if verdict == SAME or check.verdict != OTHER:
            check.verdict = verdict
        # A cluster that no producer watches is used only by `ctx.client`, and has nothing to be
        # compared with.
        check.open_for = check.identity.server if check.verdict in (SAME, UNWATCHED) else None
        if check.verdict == SAME:
            check.last_accepted = check.identity
        elif check.verdict == OTHER and check.last_accepted not in (None, check.identity):
            # This worker's name for the cluster now leads to another one, so recent passes may have
            # written to the wrong cluster. Run all its keys again. That cannot be left to the
            # requeue after a deploy, which this worker's exit would no longer trigger for this
            # cluster.
            requeue(self._store, [scoped(name, each.name) for each in self._controllers], RECOVERY)
            check.last_accepted = None

    def _publish(self) -> None:
        """Reports mismatches, and tells the work queue which clusters to claim keys from."""
        checks, recurring_errors = self._checks, self._recurring_errors
        wrong = {name for name, each in checks.items() if each.verdict == OTHER}
        starting = {name for name, each in checks.items() if each.reader.is_starting}
        unread = {name for name, each in checks.items() if not each.identity}
        for name, check in checks.items():
            # Parking reports a cluster that does not answer at all.
            is_unreadable = (
                name in unread and check.reader.error and check.reader.cluster.is_answering()
            )
            if name in wrong or is_unreadable:
                problem = WrongCluster(self._problem(name, check), name)
                recurring_errors.report_in_status(("identity", name), problem, cluster=name)
            else:
                recurring_errors.clear(("identity", name), cluster=name)
        uids = {name: each.uid for name, each in checks.items() if each.uid and name not in wrong}
        excluded = sorted([*wrong, *self._subqueues_reading(wrong)])
        unserved = sorted([*excluded, *unread - starting])
        reach = Reach(uids, self._subqueues_reading(wrong | starting), unserved, excluded)
        if reach != self._reach:
            self._reach = reach
            self._on_change(reach)

    def _subqueues_reading(self, hubs: set[str]) -> list[str]:
        """The subqueues of other clusters whose controllers read a view from one of these hubs."""
        return [
            scoped(name, controller.name)
            for controller in (self._controllers if hubs else ())
            for name in self._checks
            if {view.mapping.place(name)[0] for view in controller.views.values()} & hubs - {name}
        ]

    def _problem(self, name: str, check: _Check | None) -> str:
        if check and check.identity and check.verdict == OTHER:
            ours, theirs = namespaces_in(check.identity.uid), namespaces_in(check.producers_uid)
            if ours != theirs:
                return (
                    f"a worker does no work in the cluster {name}: it serves {_listed(ours)}, and "
                    f"the producers watch {_listed(theirs)}. Give them all the same --namespaces."
                )
            return (
                f"a worker does no work in the cluster {name}: its {name}, at "
                f"{check.identity.server}, is another cluster than the one that the producers read "
                "under that name. Correct its kubeconfig."
            )
        cause: KubeshardError | None = check.reader.error if check else None
        return (
            f"a worker cannot tell whether its cluster {name} is the one that the producers read: "
            f"{cause or 'it or they have not reached it yet.'}"
        )


def _listed(namespaces: Sequence[str]) -> str:
    return f"only {', '.join(namespaces)}" if namespaces else "all namespaces"


def _verdict(found: Identity, settled: Settled) -> str:
    if settled.uid and namespaces_in(found.uid) != namespaces_in(settled.uid):
        return OTHER
    if not (found.uid or found.level):
        return SAME  # the worker has no way to tell
    if not settled.uid:
        return UNKNOWN if settled.is_named else UNWATCHED
    is_same = found.uid == settled.uid if found.uid else settled.level in ("", found.level)
    return SAME if is_same else OTHER


def _warn_of_old_roles(name: str, found: Identity) -> None:
    effect = "uses a less certain sign of" if found.level else "cannot check"
    log.warning(
        f"the worker may not read the namespace kube-system, so it {effect} which cluster this is. "
        "Apply the roles that `kubeshard rbac` prints.",
        cluster=name,
    )
