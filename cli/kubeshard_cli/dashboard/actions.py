"""What the buttons do. Each answers with a page, whose message the script shows in place."""

from flask import Blueprint, abort, g, render_template, request

from kubeshard.key import SEPARATOR
from kubeshard.store.fleet import pauses
from kubeshard.store.fleet.pauses import Pause
from kubeshard.store.unwell.reading import all_keys_of
from kubeshard.store.workqueue.messages import BACKGROUND
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.dashboard.formats import counted
from kubeshard_cli.dashboard.pages import chosen_cause, chosen_key

blueprint = Blueprint("actions", __name__)


@blueprint.post("/key/retry")
def retry_key() -> str:
    report = chosen_key(request.form)
    if not report.is_known:
        abort(404, f"There is no {report.key} now.")
    enqueue(g.store, [report.key])
    return _done(f"Requeued {report.key}.")


@blueprint.post("/cause/retry")
def retry_cause() -> str:
    cause = chosen_cause(request.form)
    for batch in all_keys_of(g.store, cause):
        enqueue(g.store, batch, BACKGROUND)  # so that they do not hold up fresh changes
    return _done(f"Requeued {counted(cause.keys, 'key')} of {cause.controller}.")


@blueprint.post("/pause")
def pause() -> str:
    wanted = _chosen_pause()
    pauses.pause(g.store, cluster=wanted.cluster, controller=wanted.controller)
    return _done(f"Paused {wanted}. Passes that are running will finish.")


@blueprint.post("/resume")
def resume() -> str:
    wanted = _chosen_pause()
    ended = pauses.resume(g.store, cluster=wanted.cluster, controller=wanted.controller)
    return _done(f"Resumed {wanted}." if ended else f"There was no pause of {wanted}.")


def _chosen_pause() -> Pause:
    """Both fields are required, so that a form that lacks one cannot pause everything."""
    wanted = Pause(request.form["cluster"], request.form["controller"])
    if SEPARATOR in wanted.cluster + wanted.controller:
        abort(400, "No cluster or controller has a tab in its name.")
    return wanted


def _done(text: str) -> str:
    return render_template("message.html", title="Done", text=text)
