"""`kubeshard explain`: why a key is, or is not, being reconciled, and what it has done lately."""

from collections.abc import Iterator

import click
import msgspec

from kubeshard.durations import duration
from kubeshard.store.connection import Store
from kubeshard.store.history.reading import PastPass
from kubeshard.store.inspection.explanation import findings
from kubeshard.store.inspection.key_lookup import clusters_matching, look_up, no_such_key
from kubeshard.store.inspection.key_report import KeyReport
from kubeshard.store.inspection.overview import Overview, overview
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.tables import print_json, printable


def explain(
    redis_url: str, controller: str, name: str, cluster: str | None, *, retry: bool, as_json: bool
) -> None:
    store = Store.as_found(redis_url)
    whole = overview(store)
    clusters = clusters_matching(whole, cluster)
    reports = look_up(store, clusters, controller, name)
    found = [each.key for each in reports if each.is_known]
    if retry:
        enqueue(store, found)
    if as_json:
        print_json(
            [msgspec.structs.asdict(each) | {"findings": findings(each, whole)} for each in reports]
        )
    else:
        for report in reports:
            for line in _lines(report, whole, was_retried=retry and report.is_known):
                click.echo(printable(line))
    if not found:
        raise no_such_key(controller, name, clusters)


def _lines(report: KeyReport, whole: Overview, *, was_retried: bool) -> Iterator[str]:
    yield str(report.key)
    for finding in findings(report, whole):
        yield f"  {finding.text}"
        yield from (f"    {each}" for each in finding.details)
    if was_retried:
        yield "  It has been made due, with its backoff reset."
    if report.history:
        yield "  Passes that wrote or failed, newest first:"
        yield from (f"    {line}" for each in report.history for line in _lines_of_pass(each))


def _lines_of_pass(past: PastPass) -> Iterator[str]:
    error = f" ({past.error})" if past.error else ""
    times = f", {past.times:,} times in a row" if past.times > 1 else ""
    yield f"{duration(past.seconds_ago)} ago: {past.result}{error}{times}"
    if past.took is not None:
        timing = f"waited {duration(past.waited)}, ran {duration(past.took)}"
        yield f"  woken by {past.trigger}; {timing}"
    yield from (f"  {each}" for each in past.writes)
    if past.more_writes:
        yield f"  and {past.more_writes:,} more writes"
    if past.trace_id:
        yield f"  trace {past.trace_id}"
