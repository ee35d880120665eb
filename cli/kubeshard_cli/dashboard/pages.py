"""Our own pages. Each request finds the store in `g.store`, and its `Status` in `g.status`."""

import math
from typing import NamedTuple

from flask import Blueprint, abort, g, render_template, request
from werkzeug.datastructures import MultiDict

from kubeshard.key import SEPARATOR, Key
from kubeshard.store.inspection.explanation import findings
from kubeshard.store.inspection.key_report import KeyReport, key_report
from kubeshard.store.inspection.search import Position, search
from kubeshard.store.rq_adapter.jobs import traceback_of
from kubeshard.store.unwell import reading as unwell
from kubeshard.store.unwell.messages import Example
from kubeshard.store.unwell.reading import Cause, UnwellKey

blueprint = Blueprint("pages", __name__)

_CAUSES_A_PAGE, _KEYS_A_PAGE, _KEYS_A_CAUSE = 20, 50, 3
_DAEMONS_A_PAGE = 15
_SEARCH_FOR = 0.1  # seconds in one request; the page then asks for the rest
_LONGEST_SEARCH = 320  # a namespace, a slash and a name


class Pager(NamedTuple):
    number: int
    pages: int
    skip: int


class Group(NamedTuple):
    cause: Cause
    keys: list[UnwellKey]
    example: Example | None


def needs_redis() -> bool:
    """Files do not, so that the page about an outage has its style and its script."""
    return not (request.endpoint or "static").endswith(("static", "favicon"))


def is_page() -> bool:
    return needs_redis() and request.method != "POST" and not request.path.endswith(".json")


@blueprint.get("/")
def overview() -> str:
    return render_template("overview.html")


@blueprint.get("/notices")
def notices() -> str:
    """What a page refreshes from if its own content must not be read again."""
    return render_template("base.html")


@blueprint.get("/cluster")
def cluster() -> str:
    name = request.args.get("name", "")
    if not (found := next((each for each in g.status.clusters() if each.name == name), None)):
        abort(404, f"No producer watches a cluster called {name}.")
    return render_template("cluster.html", cluster=found)


@blueprint.get("/failures")
def failures() -> str:
    causes = chosen_causes(request.args)
    pager = _pager(len(causes), _CAUSES_A_PAGE)
    groups = [_group(each, 0, _KEYS_A_CAUSE) for each in causes[pager.skip :][:_CAUSES_A_PAGE]]
    daemons = [
        each
        for each in g.status.whole.daemons
        if request.args.get("cluster", "") in ("", each.cluster)
        and request.args.get("controller", "") in ("", each.controller)
    ]
    errors = [
        (Key(d.cluster, d.controller, n), text) for d in daemons for n, text in d.errors.items()
    ]
    return render_template(
        "failures.html",
        causes=causes,
        groups=groups,
        pager=pager,
        failing_daemons=sum(each.failing for each in daemons),
        daemon_errors=errors[:_DAEMONS_A_PAGE],
    )


@blueprint.get("/cause")
def cause() -> str:
    found = chosen_cause(request.args)
    pager = _pager(found.keys, _KEYS_A_PAGE)
    return render_template("cause.html", group=_group(found, pager.skip, _KEYS_A_PAGE), pager=pager)


@blueprint.get("/key")
def key() -> str:
    report = chosen_key(request.args)
    trouble = unwell.unwell_among(g.store, [report.key]).get(report.key)
    return render_template(
        "key.html",
        report=report,
        findings=findings(report, g.status.whole),
        trouble=trouble,
        example=trouble and _traceback(trouble),
    )


@blueprint.get("/search")
def find() -> str:
    text = request.args.get("q", "").strip()
    if len(text) > _LONGEST_SEARCH:
        abort(400, f"Search for {_LONGEST_SEARCH} characters at most.")
    start = Position(*(request.args.get(name, 0, type=int) for name in Position._fields))
    if not all(0 <= each < 2**63 for each in start):
        abort(400, "This is no place to go on searching from.")
    results = search(g.store, text, start, _SEARCH_FOR) if text else None
    return render_template("search.html", text=text, results=results)


def chosen_causes(given: MultiDict[str, str]) -> list[Cause]:
    """Of the cluster and the controller that a link or a form names, if it names any."""
    cluster = given.get("cluster", "")
    found = g.status.causes if "status" in g and not cluster else unwell.causes(g.store, cluster)
    return [each for each in found if given.get("controller", "") in ("", each.controller)]


def chosen_cause(given: MultiDict[str, str]) -> Cause:
    found = (each for each in chosen_causes(given) if each.id == given.get("id"))
    return next(found, None) or abort(
        404, "No key has this cause now. They have recovered, gone, or met another error."
    )


def chosen_key(given: MultiDict[str, str]) -> KeyReport:
    wanted = Key(*(given.get(name, "") for name in Key._fields))
    is_valid = SEPARATOR not in wanted.cluster + wanted.controller
    return (key_report(g.store, wanted) if is_valid else None) or abort(
        404, f"No producer has the controller {wanted.controller} in the cluster {wanted.cluster}."
    )


def _pager(count: int, per_page: int) -> Pager:
    """A link to a page past the end gives the last one, since the list may have shrunk."""
    pages = max(1, math.ceil(count / per_page))
    number = min(pages, max(1, request.args.get("page", 1, type=int)))
    return Pager(number, pages, (number - 1) * per_page)


def _group(found: Cause, skip: int, most: int) -> Group:
    keys = unwell.keys_of(g.store, found, skip, most)
    return Group(found, keys, unwell.example_of(g.store, keys[0]) if keys else None)


def _traceback(trouble: UnwellKey) -> Example | None:
    """The key's own, if RQ lists it as failed. Otherwise one of a key with the same cause."""
    own = g.status.whole.has_fleet and traceback_of(g.store.client, trouble.key)
    return Example(trouble.key.name, own) if own else unwell.example_of(g.store, trouble)
