"""Says why a key is, or is not, being reconciled. `explain` and the dashboard only show this."""

from collections.abc import Iterator

import msgspec

from kubeshard.durations import duration
from kubeshard.key import scoped
from kubeshard.store.fleet.pauses import is_paused
from kubeshard.store.fleet.reports import FOLLOWING, UNHELD
from kubeshard.store.inspection.key_report import KeyReport
from kubeshard.store.inspection.overview import Overview

_BUSY = "The workers are busy, or run another version of the controller than the producers."
_LONG_WAIT = 5  # seconds; in a healthy installation a key waits for milliseconds


class Finding(msgspec.Struct):
    text: str
    is_trouble: bool = False
    details: list[str] = []


def findings(report: KeyReport, whole: Overview) -> list[Finding]:
    """What the key is doing now comes first."""
    return [
        *_now(report, whole),
        *_pauses(report, whole),
        *_last_pass(report),
        *_daemon(report),
        *_watches(report, whole),
    ]


def _now(report: KeyReport, whole: Overview) -> Iterator[Finding]:
    awaited = [view.watch for view in report.views if view.awaited]
    has_lease, due_for = (report.lease_left or 0) > 0, _due_for(report)
    if report.blamed_for:
        yield Finding(
            f"Paused for {duration(report.blamed_for)}, as it kills its workers. An edit of its "
            "object, a deploy or `kubeshard requeue` tries it sooner.",
            is_trouble=True,
        )
    elif has_lease and report.running_on:
        again = ", and due again afterwards" if report.marked_again else ""
        yield Finding(f"Running on {report.running_on}{again}.")
    elif has_lease:
        yield Finding(f"Resting for {duration(report.lease_left)} before its next pass.")
    elif due_for is not None:
        obstacle = _obstacle(report, whole)
        yield Finding(
            f"Due for {duration(due_for)}, on shard {report.shard}. {obstacle or _BUSY}",
            is_trouble=bool(obstacle) or due_for > _LONG_WAIT,
        )
    elif awaited:
        yield Finding(f"Waiting until {' and '.join(awaited)} has been listed.")
    elif report.failures and report.retry_in is not None:
        yield Finding(
            f"Backing off for {duration(report.retry_in)}, after {report.failures} failures.",
            is_trouble=True,
        )
    elif not report.is_known:
        yield Finding(
            "No such object is cached. Check its name, which is namespace/name for a namespaced "
            "kind, any label that the controller needs, and any --namespaces.",
            is_trouble=True,
        )
    elif not report.pending_writes:
        timers = [each for each in (report.retry_in, report.resync_in) if each is not None]
        until = f", or for {duration(min(timers))}" if timers else ""
        yield Finding(f"Idle until something changes{until}.")
    if report.pending_writes:
        yield Finding(
            f"Waiting for the cache to show {report.pending_writes} of its writes:",
            details=[f"{what}: {how}" for what, how in report.some_writes.items()],
        )


def _due_for(report: KeyReport) -> float | None:
    """Only workers take back leases and fire timers. Without one, those run out and stay."""
    if report.due_for is not None:
        return report.due_for
    times = (report.lease_left, report.retry_in, report.resync_in)
    return max((-each for each in times if each is not None and each <= 0), default=None)


def _pauses(report: KeyReport, whole: Overview) -> Iterator[Finding]:
    """Also for a key that is not due, since its next change would not be reconciled."""
    for pause in whole.pauses:
        if pause.covers(report.key.cluster, report.key.controller):
            text = f"The pause of {pause} holds it back, until `{pause.resume_command}`."
            yield Finding(text, is_trouble=True)


def _last_pass(report: KeyReport) -> Iterator[Finding]:
    if last := report.last:
        text = f"Last pass: {last.result}, {duration(last.seconds_ago)} ago. {last.error}"
        yield Finding(text.rstrip(), is_trouble=bool(last.error))


def _daemon(report: KeyReport) -> Iterator[Finding]:
    if daemon := report.daemon:
        yield Finding(str(daemon), daemon.is_trouble)


def _watches(report: KeyReport, whole: Overview) -> Iterator[Finding]:
    watches = {each.watch: each for each in whole.watches if each.cluster == report.key.cluster}
    for view in report.views:
        if (watch := watches.get(view.watch)) and watch.state == UNHELD:
            yield Finding(f"No producer holds the watch {view.watch}.", is_trouble=True)
        elif watch and watch.state != FOLLOWING:
            text = f"The watch {view.watch} is {watch.state}. {watch.error}"
            yield Finding(text.rstrip(), is_trouble=True)


def _obstacle(report: KeyReport, whole: Overview) -> str:
    """What is known to keep a due key from running. It is empty if nothing is."""
    cluster, controller, _ = report.key
    if is_paused(whole.pauses, cluster, controller):
        return "It runs when it is resumed."
    able = [w for w in whole.workers if controller in w.controllers and report.shard in w.shards]
    if not able:
        return f"No live worker has {controller} and that shard."
    able = [w for w in able if not {cluster, scoped(cluster, controller)}.intersection(w.wrong)]
    if not able:
        return (
            f"Every worker that has {controller} and that shard has the wrong cluster under a name "
            "that it needs; see `kubeshard status`."
        )
    if all(cluster in worker.parked for worker in able):
        return f"It is parked, as {cluster} does not answer the workers."
    if report.claims_in:
        return f"Workers pause for another {duration(report.claims_in)}, as Redis was lost or away."
    return ""
