"""Sends a pass's writes. Before each, the lease is checked and an expectation is recorded."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubeshard.api.applied import MANAGER
from kubeshard.api.json_paths import Patch
from kubeshard.api.view import View
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import APIResource
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import Expectations
from kubeshard.reconcile.lease import Lease
from kubeshard.reconcile.update_log import Update, UpdateLog
from kubeshard.reconcile.write_log import WriteLog
from kubeshard.store.expectations.messages import CREATING, DELETING, UPDATING, Expectation

STRICT = f"fieldManager={MANAGER}&fieldValidation=Strict"
UPDATE = Expectation(UPDATING)

_VERBS = {CREATING: "created", UPDATING: "updated", DELETING: "deleted"}
_LARGEST_BATCH = 32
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

    def send_all(self, cluster: Cluster, view: View | None, writes: Sequence[Write]) -> None:
        """Sends one, then two, then four at a time. If all would be refused, only one is sent.

        `view` is the one that will show the writes. Without one, the key does not wait for them.
        """
        sent, size = 0, 1
        while batch := writes[sent : sent + size]:
            deadline = self._lease.deadline
            if batch[0].pending.state == CREATING:
                deadline = min(deadline, time.monotonic() + float(batch[0].pending.detail))
            if view:
                self._send_batch(cluster, view, batch, deadline)
            else:
                for write in batch:
                    self._lease.check()
                    self._send(write, deadline - time.monotonic())
            sent, size = sent + size, min(2 * size, _LARGEST_BATCH)

    def _send(self, write: Write, timeout: float) -> Expectation:
        result = write.send(timeout)
        if write.kind:
            self._write_log.add(_VERBS[write.pending.state], write.kind, write.name, write.patch)
        return result

    def _send_batch(
        self, cluster: Cluster, view: View, batch: Sequence[Write], deadline: float
    ) -> None:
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
                # does a conflict, which makes the key wait for the cache instead of retrying.
                if isinstance(error, ApiError) and error.code < 500 and error.reason != "Conflict":
                    expectations.note(view, write.name, earlier)
                return error
            return None

        # This thread sends whatever no sender has taken up, so that a pass gets on even while other
        # passes' batches keep all the senders busy.
        first, *others = by_name.values()
        queued = [(write, cluster.senders.submit(send, write)) for write in others]
        errors = [send(first), *(send(write) for write, task in queued if task.cancel())]
        errors += [task.result() for _, task in queued if not task.cancelled()]
        if error := next(filter(None, errors), None):
            raise error
