"""rq-dashboard's pages and its JSON, made to tell the truth about our queues.

Its own views answer, and the templates in `templates/rq_dashboard` take the place of its own.
"""

from typing import Any

from flask import Flask, abort, g, redirect, render_template, request, url_for
from rq_dashboard import web
from werkzeug import Response

from kubeshard.errors import RedisUnavailable
from kubeshard.store.connection import Store
from kubeshard.store.rq_adapter import shown
from kubeshard.store.rq_adapter.jobs import Serializer, forbid_pickle, key_of_job, queue_of
from kubeshard.store.unwell.reading import unwell_among
from kubeshard.store.workqueue.messages import BACKGROUND
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.dashboard.formats import key_url

_MOST_JOBS_A_PAGE, _MOST_PAGES = 100, 10**9


def add_to(app: Flask, store: Store) -> None:
    # rq-dashboard names no serializer in some of its calls, so RQ would use pickle.
    forbid_pickle()
    web.config.serializer = Serializer
    # It would open a connection pool for each request. Give it our client, and no password.
    web.from_url = lambda *_, **__: (None, store.client)
    app.config["RQ_DASHBOARD_REDIS_URL"] = store.address
    web.setup_rq_connection(app)
    # Deleting a failed job would hide a key that still fails.
    app.config["RQ_DASHBOARD_DISABLE_DELETE"] = True
    web.Queue, web.Worker, web.Job = shown.OwnQueue, shown.OwnWorker, shown.OwnJob
    web.get_queue_registry_jobs_count = _page_of_jobs
    app.register_blueprint(web.blueprint)
    app.view_functions["rq_dashboard.requeue_job_view"] = _requeue_job
    app.view_functions["rq_dashboard.requeue_all"] = _requeue_all
    app.before_request(_check_link)
    app.register_error_handler(web.NoSuchJobError, _job_has_gone)
    app.jinja_env.globals.update(rq_queues=_queues, rq_jobs=_jobs, rq_job=_job)


def _check_link() -> Response | None:
    """rq-dashboard trusts every part of its URLs."""
    if request.blueprint != web.blueprint.name or not (given := request.view_args):
        return None
    if given.get("instance_number", 0) != 0:
        abort(404)
    if given.get("queue_name", "") is None:  # "Jobs", with no queue
        return redirect(url_for("pages.failures"))
    if request.endpoint == "rq_dashboard.job_view" and (key := key_of_job(given["job_id"])):
        return redirect(key_url(key))
    if shown.shard_of(given.get("queue_name", "shard-0")) is None:
        abort(404, f"{given['queue_name']} is not one of kubeshard's queues.")
    if given.get("registry_name", "queued") not in shown.REGISTRIES:
        abort(404, f"RQ has no registry called {given['registry_name']}.")
    for name, most in (("per_page", _MOST_JOBS_A_PAGE), ("page", _MOST_PAGES)):
        number = str(given.get(name, 1))
        if not (number.isdecimal() and len(number) <= len(str(most)) and 0 < int(number) <= most):
            abort(400, f"In this link, {name} must be a number from 1 to {most:,}.")
    if "status" in g and not g.status.whole.has_fleet:
        raise RedisUnavailable("The part of Redis that holds RQ's queues and workers is away.")
    return None


def _job_has_gone(_: Exception) -> tuple[str, int]:
    text = (
        "A job that signals due keys ends when a worker has taken it, or after a minute. No work "
        "is lost either way. A failed job ends when its key succeeds."
    )
    return render_template("message.html", title="This job has gone", text=text), 404


def _page_of_jobs(
    queue: str, registry: str, skip: int, most: int, order: str, client: Any
) -> tuple[int, list[dict[str, Any]]]:
    """rq-dashboard's own adds the offset twice, so its pages overlap."""
    count, jobs = shown.page_of_jobs(client, queue, registry, skip, most, order == "dsc")
    return count, list(map(web.serialize_job, jobs))


def _requeue_job(job_id: str) -> dict[str, object]:
    """RQ's requeue would take the job off the failed list although its key still fails."""
    key = key_of_job(job_id)
    still_failing = unwell_among(g.store, [key] if key else [])
    enqueue(g.store, still_failing)
    return {"status": "OK" if still_failing else "GONE"}


def _requeue_all(queue_name: str) -> dict[str, object]:
    if request.method != "POST":
        abort(403, "A link cannot requeue jobs. Use the button.")
    count = 0
    for batch in shown.failed_keys(g.store.client, queue_name):
        enqueue(g.store, batch, BACKGROUND)
        count += len(batch)
    return {"status": "OK", "count": count}


def _queues() -> list[dict[str, Any]]:
    """One for each shard, also before a worker has registered it."""
    queues = [queue_of(g.store.client, shard) for shard in range(g.store.shard_count)]
    return list(web.serialize_queues(0, queues))


def _jobs() -> dict[str, Any]:
    """What this page's JSON has. A failed job also gets its key, and that key's `trouble`."""
    page: dict[str, Any] = web.list_jobs.__wrapped__(**request.view_args or {})
    keys = [key_of_job(job["id"]) for job in page["jobs"]]
    troubles = unwell_among(g.store, filter(None, keys))
    for job, key in zip(page["jobs"], keys, strict=True):
        job["trouble"] = key and troubles.get(key)
    return page


def _job() -> dict[str, Any]:
    return dict(web.job_info.__wrapped__(**request.view_args or {}))
