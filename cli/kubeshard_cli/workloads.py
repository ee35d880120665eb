"""`kubeshard workloads`: the tallies that the workloads controller keeps in Redis."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import click

from kubeshard import Quantity
from kubeshard.errors import SetupError
from kubeshard.store.inspection.results import read_results
from kubeshard.store.url import describe
from kubeshard_cli.tables import key_json, print_json, print_table, printable
from kubeshard_workers.controllers.workloads import workloads
from kubeshard_workers.controllers.workloads.tally import BAD_AMOUNT, Tally, by_workload, total

_PHASES = ("Pending", "Running", "Succeeded", "Failed")
_LARGEST_FIRST: dict[str, Callable[[Tally], Any]] = {
    "pods": lambda row: row.pods,
    "ready": lambda row: row.ready,
    "restarts": lambda row: row.restarts,
    "cpu": lambda row: Quantity.parse(row.requests.get("cpu", 0)),
    "memory": lambda row: Quantity.parse(row.requests.get("memory", 0)),
}
_ERRORS_SHOWN = 10


def show_workloads(
    redis_url: str,
    *,
    cluster: str | None,
    namespace: str | None,
    kind: str | None,
    sort: str,
    as_json: bool,
) -> None:
    known = read_results(redis_url, workloads.own_view, Tally)
    if not known:
        raise SetupError(
            f"Redis at {describe(redis_url)} holds no workloads: "
            "add workloads to KUBESHARD_CONTROLLERS of the producers and workers"
        )
    chosen = [
        name for name in known if not cluster or name == cluster or fnmatchcase(name, cluster)
    ]
    if not chosen:
        raise SetupError(f"no cluster matches {cluster!r}: choose from {', '.join(known)}")
    rows = [
        (name, row)
        for name in chosen
        for row in by_workload(known[name].values)
        if namespace in (None, row.namespace) and (not kind or kind.lower() == _kind(row).lower())
    ]
    rows.sort(key=lambda item: (item[0], item[1].namespace, _title(item[1])))
    if sort in _LARGEST_FIRST:
        rows.sort(key=lambda item: _LARGEST_FIRST[sort](item[1]), reverse=True)
    if as_json:
        print_json([_as_json(name, row) for name, row in rows])
    else:
        _print(rows)
    if behind := [name for name in chosen if not known[name].current]:
        click.echo(f"Not up to date: {', '.join(behind)}. Is each process running?", err=True)


def _kind(row: Tally) -> str:
    return row.owner.kind if row.owner else row.bucket


def _title(row: Tally) -> str:
    return f"{row.owner.kind}/{row.owner.name}" if row.owner else f"({row.bucket})"


def _as_json(cluster: str, row: Tally) -> dict[str, object]:
    where = {"cluster": cluster, "namespace": row.namespace, "bucket": row.bucket}
    figures = ("pods", "phases", "ready", "restarts", "requests", "limits", "errors")
    return where | {"owner": key_json(row.owner)} | {name: getattr(row, name) for name in figures}


def _figures(row: Tally) -> list[object]:
    amounts = [
        each.get(name, "-") for name in ("cpu", "memory") for each in (row.requests, row.limits)
    ]
    return [
        row.pods,
        row.ready,
        *(row.phases.get(phase, 0) for phase in _PHASES),
        row.restarts,
        *amounts,
    ]


def _is_about_amounts(error: str) -> bool:
    return error.startswith(BAD_AMOUNT)


def _print(rows: list[tuple[str, Tally]]) -> None:
    if not rows:
        click.echo("No pods found.", err=True)
        return
    everything = total([row for _, row in rows])
    header = [
        "CLUSTER",
        "NAMESPACE",
        "WORKLOAD",
        "PODS",
        "READY",
        *map(str.upper, _PHASES),
        "RESTARTS",
    ]
    header += ["CPU-REQUEST", "CPU-LIMIT", "MEMORY-REQUEST", "MEMORY-LIMIT"]
    lines = [[cluster, row.namespace, _title(row), *_figures(row)] for cluster, row in rows]
    lines.append(["", "", "Total", *_figures(everything)])
    bad_amounts = [next(filter(_is_about_amounts, row.errors), "") for _, row in rows]
    if any(bad_amounts):
        header.append("ERROR")
        lines = [[*line, error] for line, error in zip(lines, [*bad_amounts, ""], strict=True)]
    print_table(header, lines)
    unresolved = [error for error in everything.errors if not _is_about_amounts(error)]
    for error in unresolved[:_ERRORS_SHOWN]:
        click.echo(printable(f"Unresolved: {error}"), err=True)
    if len(unresolved) > _ERRORS_SHOWN:
        click.echo("--json lists the other errors.", err=True)
