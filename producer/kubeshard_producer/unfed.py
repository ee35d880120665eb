"""Reports the views that a producer wants, and that the holder of their watch does not feed."""

import time
from collections.abc import Sequence

from kubeshard.errors import KubeshardError
from kubeshard.key import SEPARATOR
from kubeshard.process.logs import Troubles
from kubeshard.store.inspection import WatchState
from kubeshard.store.leases import Unfed

_HANDOVER = 3
_ROLLOUT = 120  # meanwhile the old workers serve the controller from the old view


class UnfedViews:
    def __init__(self, troubles: Troubles) -> None:
        self._troubles = troubles
        self._since: dict[Unfed, float] = {}
        self.states: list[WatchState] = []
        """A watch that nobody holds for each of them, so that its cluster does not show as ok."""

    def note(self, unfed: Sequence[Unfed]) -> None:
        now = time.monotonic()
        self._since = {each: self._since.get(each, now) for each in unfed}
        self.states = [
            _state(each)
            for each, since in self._since.items()
            if now - since > (_ROLLOUT if each.has_other_version else _HANDOVER)
        ]
        if unfed:
            cluster, view = unfed[0].view.split(SEPARATOR)
            notice = (
                f"the watch for {view} in {cluster} is held by a producer that does not feed it. "
                "That ends with an upgrade; otherwise give all producers the same controllers."
            )
            self._troubles.report("unfed", KubeshardError(notice))
        else:
            self._troubles.clear("unfed")
        if self.states:
            self._troubles.report_in_status("starved", KubeshardError(self.states[0].trouble))
        else:
            self._troubles.forget("starved")


def _state(unfed: Unfed) -> WatchState:
    cluster, source = unfed.watch.split(SEPARATOR)
    controller = unfed.view.partition(SEPARATOR)[2].partition("/")[0]
    lack = "has another version of" if unfed.has_other_version else "lacks"
    trouble = (
        f"{controller} gets no {source} from the cluster {cluster}, as the producer that holds the "
        f"watch {lack} that controller. Give all producers the same controllers and settings."
    )
    return WatchState(cluster, f"{source} for {controller}", trouble=trouble)
