"""Reports views that this producer needs and that nobody writes to the cache.

Each watch is run by one producer, its holder, which fills only the views of its own controllers. If
producers have different controllers or versions, some views stay empty.
"""

import time
from collections.abc import Sequence

from kubeshard.errors import KubeshardError
from kubeshard.key import SEPARATOR
from kubeshard.log import RecurringErrors
from kubeshard.store.fleet.reports import WatchState
from kubeshard.store.watches.messages import MissingView

# Seconds for which a view may be missing before `kubeshard status` shows it.
_HANDOVER = 3
_ROLLOUT = 120  # in a rolling upgrade, old workers still run on the old view meanwhile


class MissingViews:
    def __init__(self, recurring_errors: RecurringErrors) -> None:
        self._recurring_errors = recurring_errors
        self._since: dict[MissingView, float] = {}
        self.states: list[WatchState] = []
        """A placeholder watch for each missing view, so that its cluster does not show as ok."""

    def note(self, missing_views: Sequence[MissingView]) -> None:
        now = time.monotonic()
        self._since = {each: self._since.get(each, now) for each in missing_views}
        self.states = [
            _state(each)
            for each, since in self._since.items()
            if now - since > (_ROLLOUT if each.has_other_version else _HANDOVER)
        ]
        if missing_views:
            cluster, view = missing_views[0].view.split(SEPARATOR)
            notice = (
                f"the watch for {view} in {cluster} is held by a producer that does not fill it. "
                "That ends with an upgrade; otherwise give all producers the same controllers."
            )
            self._recurring_errors.report("missing view", KubeshardError(notice))
        else:
            self._recurring_errors.clear("missing view")
        if self.states:
            self._recurring_errors.report_in_status("starved", KubeshardError(self.states[0].error))
        else:
            self._recurring_errors.forget("starved")


def _state(missing_views: MissingView) -> WatchState:
    cluster, source = missing_views.watch.split(SEPARATOR)
    controller = missing_views.view.partition(SEPARATOR)[2].partition("/")[0]
    lack = "has another version of" if missing_views.has_other_version else "lacks"
    error = (
        f"{controller} gets no {source} from the cluster {cluster}, as the producer that holds the "
        f"watch {lack} that controller. Give all producers the same controllers and settings."
    )
    return WatchState(cluster, f"{source} for {controller}", error=error)
