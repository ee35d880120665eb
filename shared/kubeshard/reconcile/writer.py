"""Sends a pass's writes. Before each, the lease is checked and an expectation is recorded."""

import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import NamedTuple, TypeVar

from kubeshard.api.applied import MANAGER
from kubeshard.api.json_paths import Patch, Path, leaf_paths
from kubeshard.api.view import View
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import APIResource
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, Expectations
from kubeshard.reconcile.lease import Lease
from kubeshard.reconcile.update_log import Update, UpdateLog
from kubeshard.reconcile.write_log import WriteLog
from kubeshard.store.expectations.messages import CREATING, DELETING, UPDATING, Expectation

T = TypeVar("T")
U = TypeVar("U")

STRICT = f"fieldManager={MANAGER}&fieldValidation=Strict"
UPDATE = Expectation(UPDATING)

_VERBS = {CREATING: "created", UPDATING: "updated", DELETING: "deleted"}
LARGEST_BATCH = 32
_FIRST_CREATE_TIMEOUT, _LONGEST_CREATE_TIMEOUT = 8, 60


class Write(NamedTuple):
    name: str
    pending: Expectation
    """What is recorded before it is sent."""
    send: Callable[[float], Expectation]
    """Takes a timeout, and returns what to wait for afterwards."""
    kind: str
    """For the key's history. It is empty for a dry run, which is left out of that."""
    patch: Patch | None = None
    """The fields that an update sets. Only their names are kept."""


class Writer:
    def __init__(
        self,
        lease: Lease,
        expectations: Expectations,
        update_log: UpdateLog,
        write_log: WriteLog,
        clusters: Clusters,
        failures: int,
    ) -> None:
        """`failures` is how many of the key's passes have failed in a row."""
        self._lease = lease
        self._expectations = expectations
        self._update_log = update_log
        self._write_log = write_log
        self._clusters = clusters
        # If the worker dies, the next pass has to wait out a create's timeout, so that starts
        # short. It doubles with each failure, in case an admission webhook is slow.
        timeout = min(_LONGEST_CREATE_TIMEOUT, _FIRST_CREATE_TIMEOUT << min(failures, 3))
        self.create = Expectation(CREATING, str(timeout))
        """The `pending` of a create."""

    def begin_update(
        self, cluster: Cluster, api_resource: APIResource, name: str, body: Patch
    ) -> Update:
        """Call it before `send_all`, and give the result its reply afterwards."""
        views = self._clusters.views_showing(cluster, api_resource)
        return self._update_log.add(Update(views, name, body))

    @property
    def time_left(self) -> float:
        return self._lease.deadline - time.monotonic()

    def own_changes(self) -> list[Path]:
        """The paths that the pass has updated in objects of the controller's own kind."""
        updates = (u for u in self._update_log.updates if any(view.written for view in u.views))
        return [path for update in updates for path in leaf_paths(update.body)]

    def send_all(self, cluster: Cluster, view: View | None, writes: Sequence[Write]) -> None:
        """Sends one, then two, then four at a time. If all would be refused, only one is sent.

        `view` is the one that will show the writes. Without one, the key does not wait for them.
        """
        sent, size = 0, 1
        while batch := writes[sent : sent + size]:
            if not view:
                deadline = self._deadline(batch)
                for write in batch:
                    self._lease.check()
                    self._send(write, deadline - time.monotonic())
            elif error := next(filter(None, self.send_batch(cluster, view, batch)), None):
                raise error
            sent, size = sent + size, min(2 * size, LARGEST_BATCH)

    def _send(self, write: Write, timeout: float) -> Expectation:
        result = write.send(timeout)
        was_called_off = (
            write.pending.state == DELETING and write.pending.detail and result == NOTHING_TO_AWAIT
        )
        if write.kind and not was_called_off:
            self._write_log.add(_VERBS[write.pending.state], write.kind, write.name, write.patch)
        return result

    def _deadline(self, batch: Sequence[Write]) -> float:
        timeouts = [float(each.pending.detail) for each in batch if each.pending.state == CREATING]
        return time.monotonic() + min([self.time_left, *timeouts])

    def send_batch(
        self, cluster: Cluster, view: View, batch: Sequence[Write]
    ) -> list[Exception | None]:
        """Sends up to `LARGEST_BATCH` writes at once. Returns the error of each object, if any."""
        deadline = self._deadline(batch)
        expectations = self._expectations
        by_name = {expectations.name_of(view, write.name): write for write in batch}
        self._lease.check({name: write.pending for name, write in by_name.items()})

        def send(write: Write) -> Exception | None:
            earlier = expectations.withdraw(view, write.name)
            try:
                if (time_left := deadline - time.monotonic()) <= 0:
                    expectations.note(view, write.name, earlier)
                    raise cluster.unavailable(TimeoutError("earlier writes still wait"))
                expectations.note(view, write.name, self._send(write, time_left))
            except Exception as error:
                # A write that was plainly refused has changed nothing. After a 5xx or a timeout it
                # may have landed, so it stays unconfirmed until the next pass reads the object. So
                # does a conflict, which makes the key wait for the cache instead of retrying. But a
                # create has no cached object that could be out of date.
                if (
                    isinstance(error, ApiError)
                    and error.code < 500
                    and (error.reason != "Conflict" or write.pending.state == CREATING)
                ):
                    expectations.note(view, write.name, earlier)
                return error
            return None

        return in_parallel(cluster, send, list(by_name.values()))


def in_parallel(cluster: Cluster, request: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Calls `request` for each item on the cluster's threads, and returns the results in order."""
    tasks = [cluster.senders.submit(copy_context().run, request, each) for each in items[1:]]
    # This thread makes whatever request no sender has taken up, so that a pass gets on even while
    # other passes' batches keep all the senders busy.
    own = {at: request(each) for at, each in enumerate(items) if not at or tasks[at - 1].cancel()}
    return [own[at] if at in own else tasks[at - 1].result() for at in range(len(items))]


def delete_options(uid: str, version: str = "") -> Patch:
    """Without a policy, some kinds leave their dependents behind, as a Job does its pods."""
    preconditions = {"uid": uid or None, "resourceVersion": version or None}
    return {"preconditions": preconditions, "propagationPolicy": "Background"}
