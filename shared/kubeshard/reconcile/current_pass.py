"""Puts together the parts of one pass. Each part owns its state, and gets only what it needs."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.kube.cluster import Cluster
from kubeshard.reconcile.backend import Backend
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.dependents import Dependents
from kubeshard.reconcile.events import Events, Recorder
from kubeshard.reconcile.expectations import Expectations
from kubeshard.reconcile.key_state import KeyState
from kubeshard.reconcile.lease import Lease
from kubeshard.reconcile.live_requests import LiveRequests
from kubeshard.reconcile.outside import OutsideCalls
from kubeshard.reconcile.ownership import Ownership
from kubeshard.reconcile.schedule import Schedule
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.reconcile.update_log import UpdateLog
from kubeshard.reconcile.updates import Updates
from kubeshard.reconcile.write_log import WriteLog
from kubeshard.reconcile.writer import Writer
from kubeshard.store.workqueue.messages import Claim


class Dependencies(NamedTuple):
    """What all the passes of a worker share."""

    clusters: Mapping[str, Cluster]
    controllers: Mapping[str, Controller[Any]]
    backend: Backend
    recorder: Recorder
    timeout: float
    """For the controllers that have none of their own."""
    lifespans: Mapping[Callable[[], Any], Any] = {}
    """What each lifespan has yielded."""
    run_async: Callable[[Any, Any, Any], None] | None = None
    """Takes an `async` function and its two arguments, and returns when that has ended."""

    def timeout_of(self, controller: str) -> float:
        return self.controllers[controller].timeout or self.timeout


class Pass:
    def __init__(self, claim: Claim, dependencies: Dependencies) -> None:
        self.claim = claim
        self.dependencies = dependencies
        self.controller = dependencies.controllers[claim.key.controller]
        self.timeout = dependencies.timeout_of(claim.key.controller)
        self.deadline = time.monotonic() + self.timeout
        self.schedule = Schedule()
        self.snapshot = Snapshot(claim, self.controller, dependencies.backend)
        self.state = KeyState(claim, dependencies.controllers, self.snapshot, dependencies.backend)
        self.expectations = Expectations(claim.key.cluster)
        self.update_log = UpdateLog()
        self.outside = OutsideCalls(claim)
        self.write_log: WriteLog | None = None
        """None until the pass sets out to write."""

    def finish(self) -> list[Resource]:
        """Called when the author's function has returned. Returns the objects that it prunes."""
        return self.dependents.finish() if "dependents" in vars(self) else []

    def live_requests(self, cluster: str | None) -> LiveRequests:
        return LiveRequests(
            self.clusters.named(cluster or self.clusters.home),
            self.snapshot,
            self.lease,
            self.writer,
            self.expectations,
            self.clusters,
            self.outside,
        )

    # Many passes write nothing, so the parts below are made only when they are first used.

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters(self.claim.key.cluster, self.controller, self.dependencies.clusters)

    @cached_property
    def events(self) -> Events:
        return Events(self.claim.key, self.controller, self.dependencies.recorder)

    @cached_property
    def lease(self) -> Lease:
        backend = self.dependencies.backend
        return Lease(self.claim, self.deadline, self.state, self.update_log, backend)

    @cached_property
    def writer(self) -> Writer:
        self.write_log = WriteLog()
        logs = self.update_log, self.write_log
        return Writer(self.lease, self.expectations, *logs, self.clusters, self.claim.failures)

    @cached_property
    def updates(self) -> Updates:
        return Updates(
            self.snapshot,
            self.writer,
            self.expectations,
            self.clusters,
            self.outside,
            has_daemon=self.controller.daemon_function is not None,
        )

    @cached_property
    def dependents(self) -> Dependents:
        ownership = Ownership(
            self.controller,
            self.snapshot,
            self.expectations,
            self.clusters,
            self.outside,
            self.events,
        )
        return Dependents(self.snapshot, self.writer, ownership, self.clusters, self.schedule)
