"""The daemons of one subqueue that this worker holds. It starts and stops them as Redis says."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from kubeshard.key import Key
from kubeshard.kube.traffic import PASS_TIMEOUT
from kubeshard.log import log
from kubeshard.reconcile.current_pass import Dependencies
from kubeshard.reconcile.daemon_object import DaemonObject, Version
from kubeshard.store.daemons.messages import ENDED, FAILING, RELEASED, BeatReply, News, Report
from kubeshard_workers.daemons.daemon import Daemon, Shared
from kubeshard_workers.failures import describe
from kubeshard_workers.metrics import DAEMONS

_STUBBORN_AFTER = 10


class HeldDaemons:
    """Only the event loop's thread calls its methods."""

    def __init__(self, cluster: str, shared: Shared, dependencies: Dependencies) -> None:
        self._cluster = cluster
        self._shared = shared
        self._dependencies = dependencies
        self._held: dict[str, Daemon | None] = {}
        """By object. It is None for one that is being deleted, or that does not fit the view."""
        self._releasing: set[str] = set()
        """The objects whose daemons have been told to stop, until Redis confirms their release.

        News of them is ignored, since another worker may have them by the time that it arrives.
        """
        self.valid_until = 0.0
        """The heartbeat's thread sets it, so that it is current even after the loop was blocked."""
        self._lapse: asyncio.TimerHandle | None = None
        self._gauge = DAEMONS.labels(shared.controller.name)
        self.tasks = 0
        """How many daemons have not ended yet. Any thread may read it."""

    def apply(self, reply: BeatReply, token: int, confirmed: Sequence[Report]) -> None:
        """Takes the reply to a heartbeat, and the reports that were sent with that."""
        # The tasks that start here inherit this, and pass it on to their calls.
        PASS_TIMEOUT.set(self._dependencies.timeout_of(self._shared.controller.name))
        self._releasing.difference_update(r.full_name for r in confirmed if r.state == RELEASED)
        for news in reply.news:
            if news.full_name not in self._releasing:
                self._take(news, token)
        if reply.is_lost:
            self._lose("its lease has run out, or Redis has lost it")
        elif reply.keep is not None:
            self.keep_only(reply.keep)
        if not self._lapse or time.monotonic() >= self.valid_until:
            self._watch_lease()

    def keep_only(self, count: int) -> None:
        """Stops the daemons that were started last."""
        for name in list(self._held)[count:]:
            self._stop(name)

    def _watch_lease(self) -> None:
        """It runs here, and not in the heartbeat's thread, which may be waiting for Redis."""
        if self._lapse:
            self._lapse.cancel()
        self._lapse = None
        if (left := self.valid_until - time.monotonic()) <= 0:
            self._lose("it could not renew its lease in time")
        elif self._held:
            self._lapse = asyncio.get_running_loop().call_later(left, self._watch_lease)

    def _lose(self, cause: str) -> None:
        if self._held:
            log.warning(
                f"the worker stops its daemons, as {cause}",
                daemons=len(self._held),
                cluster=self._cluster,
                controller=self._shared.controller.name,
            )
            self.keep_only(0)

    def _take(self, news: News, token: int) -> None:
        name, running = news.full_name, self._held.get(news.full_name)
        try:
            cached = news.body and Version.of(self._shared.controller.own_view, news.body)
        except Exception as error:  # decoding runs the author's code, such as a `__post_init__`
            self._hold_idle(Report(name, FAILING, describe(error)))
            return
        if not cached:
            self._stop(name)
        elif getattr(cached.obj.metadata, "deletion_timestamp", None):
            self._hold_idle(Report(name, ENDED))
        elif running and running.latest().metadata.uid == cached.obj.metadata.uid:
            running.note_version(cached)
        elif name in self._held:  # another object of this name, or one that fits the view again
            self._stop(name)
        else:
            key = Key(self._cluster, self._shared.controller.name, name)
            subject = DaemonObject(key, token, cached, self._dependencies)
            self._held[name] = Daemon(subject, self._shared)
            self._count(1)

    def _hold_idle(self, report: Report) -> None:
        """For an object that can have no daemon now. One that runs is first released."""
        name = report.full_name
        if self._held.get(name):
            self._stop(name)
        else:
            self._held[name] = None
            self._shared.report(report)

    def _stop(self, name: str) -> None:
        """Cancels the daemon, and releases it once it has ended."""
        self._releasing.add(name)
        if daemon := self._held.pop(name, None):
            daemon.stop()
            stubborn = Report(name, FAILING, "it has been cancelled, and still runs")
            warning = daemon.task.get_loop().call_later(
                _STUBBORN_AFTER, self._shared.report, stubborn
            )
            daemon.task.add_done_callback(partial(self._release, name, warning))
        else:
            self._shared.report(Report(name, RELEASED))

    def _release(self, name: str, warning: asyncio.TimerHandle, _: object) -> None:
        warning.cancel()
        self._shared.report(Report(name, RELEASED))
        self._count(-1)

    def _count(self, change: int) -> None:
        self.tasks += change
        self._gauge.inc(change)
