"""Keeps a worker away from a cluster that is not the one that the producers read under its name.

There are two barriers. Each claim carries what the worker has read of its clusters' identities, and
Redis gives it keys only where that matches. And each request to a cluster passes a gate, which also
covers other clusters than the key's own, Events, and a kubeconfig that changes during a pass.
"""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kubeshard.errors import KubeshardError, RedisUnavailable, WrongCluster
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.identity import Identity, IdentityReader
from kubeshard.process.logs import log
from kubeshard.process.service import Service
from kubeshard.store.identities import OTHER, SAME, UNWATCHED, Proof, compare_identities, proof_of
from kubeshard.store.queue import Reach, requeue

_COMPARE_EVERY = 1
_REREAD_WHILE_WRONG = 2
_GATE_WAITS = 1


@dataclass
class _Check:
    reader: IdentityReader
    identity: Identity | None = None
    verdict: str = ""
    """On `identity`. It stays OTHER while Redis knows nothing, as after a flush."""
    open_for: str | None = None
    """The address to which requests may go."""
    served: Identity | None = None
    """The last identity under which this worker was given keys."""


class IdentityCheck:
    def __init__(self, service: Service, on_change: Callable[[Reach], None]) -> None:
        self._service = service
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

    def run(self) -> None:
        while not self._service.stopping.is_set():
            self._attention.clear()
            self._follow_fleet()
            with contextlib.suppress(RedisUnavailable):  # the dispatcher reports it
                self._compare()
            self._publish()
            with self._compared:
                self._compared.notify_all()
            self._attention.wait(_COMPARE_EVERY)

    def _gate(self, cluster: Cluster, server: str) -> None:
        def is_open() -> bool:
            check = self._checks.get(cluster.name)
            return bool(check and check.open_for == server and check.reader.cluster is cluster)

        if is_open():
            return
        check = self._checks.get(cluster.name)
        if check and check.identity and check.identity.server != server:
            check.reader.refresh(0)
        # The verdict may be a second old. A cluster that fails to answer is not waited for.
        if not (check and (check.verdict == OTHER or check.reader.error)):
            with self._compared:
                self._attention.set()
                if self._compared.wait_for(is_open, _GATE_WAITS):
                    return
        raise WrongCluster(self._problem(cluster.name, check), cluster.name)

    def _follow_fleet(self) -> None:
        clusters, before = self._service.clusters.snapshot(), self._checks
        checks = {}
        for name, cluster in clusters.items():
            if not (check := before.get(name)) or check.reader.cluster is not cluster:
                reader = IdentityReader(cluster, self._attention.set, both=False)
                check = _Check(reader, served=check.served if check else None)
            if check.verdict == OTHER:  # it may have been rebuilt
                check.reader.refresh(_REREAD_WHILE_WRONG)
            else:
                check.reader.refresh()
            checks[name] = check
        for name in before.keys() - checks.keys():
            self._service.troubles.forget(("identity", name))
        self._checks = checks

    def _compare(self) -> None:
        proofs: dict[str, Proof] = {}
        for name, check in self._checks.items():
            if (found := check.reader.found) and found != check.identity:
                check.identity, check.verdict, check.open_for = found, "", None
                if not found.uid:
                    _warn_of_old_roles(name, found)
            if found:
                proofs[name] = proof_of(found.uid, found.level)
        for name, verdict in compare_identities(self._service.store, proofs).items():
            self._judge(name, self._checks[name], verdict)

    def _judge(self, name: str, check: _Check, verdict: str) -> None:
        assert check.identity
        if verdict == SAME or check.verdict != OTHER:
            check.verdict = verdict
        # If no producer has the name, it is only for `ctx.client`, and there is nothing to match.
        check.open_for = check.identity.server if check.verdict in (SAME, UNWATCHED) else None
        if check.verdict == SAME:
            check.served = check.identity
        elif check.verdict == OTHER and check.served not in (None, check.identity):
            # The name has come to lead elsewhere, so some passes may have written in vain. And
            # from now on, this worker's end would start no requeue after a deploy.
            for controller in self._service.controllers:
                requeue(self._service.store, controller.name, [name])
            check.served = None

    def _publish(self) -> None:
        checks, troubles = self._checks, self._service.troubles
        wrong = {name for name, each in checks.items() if each.verdict == OTHER}
        starting = {name for name, each in checks.items() if each.reader.is_starting}
        unread = {name for name, each in checks.items() if not each.identity}
        for name, check in checks.items():
            # Parking reports a cluster that does not answer at all.
            is_refused = (
                name in unread and check.reader.error and check.reader.cluster.is_answering()
            )
            if name in wrong or is_refused:
                problem = WrongCluster(self._problem(name, check), name)
                troubles.report_in_status(("identity", name), problem, cluster=name)
            else:
                troubles.clear(("identity", name), cluster=name)
        proofs = {
            name: proof_of(*each.identity[:2])
            for name, each in checks.items()
            if each.identity and name not in wrong
        }
        kept_from = sorted([*wrong, *self._lanes_reading(wrong)])
        unserved = sorted([*kept_from, *unread - starting])
        reach = Reach(proofs, self._lanes_reading(wrong | starting), unserved, kept_from)
        if reach != self._reach:
            self._reach = reach
            self._on_change(reach)

    def _lanes_reading(self, hubs: set[str]) -> list[str]:
        """The lanes with a view that is read from one of these clusters in place of their own."""
        return [
            scoped(name, controller.name)
            for controller in (self._service.controllers if hubs else ())
            for name in self._checks
            if {view.mapping.place(name)[0] for view in controller.views.values()} & hubs - {name}
        ]

    def _problem(self, name: str, check: _Check | None) -> str:
        if check and check.identity and check.verdict == OTHER:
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


def _warn_of_old_roles(name: str, found: Identity) -> None:
    effect = "uses a less certain sign of" if found.level else "cannot check"
    log.warning(
        f"the worker may not read the namespace kube-system, so it {effect} which cluster this is. "
        "Apply the roles that `kubeshard rbac` prints.",
        cluster=name,
    )
