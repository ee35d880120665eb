"""`kubeshard dashboard`: rq-dashboard on loopback, reading MessagePack and never pickle."""

import contextlib
from urllib.parse import urlsplit

import redis
import rq.serializers
from flask import Flask, abort, request
from jinja2 import FunctionLoader
from rq_dashboard import web
from rq_dashboard.cli import make_flask_app
from waitress.server import create_server
from werkzeug import Response

from kubeshard.errors import SetupError
from kubeshard.process.logs import log
from kubeshard.store.url import connect, describe
from kubeshard_cli.children import interrupt_on_termination
from kubeshard_workers.jobs import Serializer

HOST = "127.0.0.1"
_LOCAL_NAMES = (HOST, "localhost", "::1")


def serve_dashboard(redis_url: str, port: int) -> None:
    try:
        server = create_server(_application(redis_url), host=HOST, port=port)
    except OSError as error:
        raise SetupError(
            f"cannot listen on {HOST}:{port} ({error.strerror}): set KUBESHARD_DASHBOARD_PORT"
        ) from None
    log.info(f"the dashboard is at http://{HOST}:{port}/")
    interrupt_on_termination()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()


def _application(redis_url: str) -> Flask:
    client, address = connect(redis_url), describe(redis_url)
    # Its Requeue button and worker list name no serializer, and would fall back to pickle.
    web.config.serializer = rq.serializers.PickleSerializer = Serializer  # type: ignore[assignment]
    # It would open a pool for each request, from a URL that it also shows on every page.
    web.from_url = lambda *_, **__: (None, client)
    app: Flask = make_flask_app(None, None, None, "")
    app.config["RQ_DASHBOARD_REDIS_URL"] = address
    web.setup_rq_connection(app)
    stock, templates = app.create_global_jinja_loader(), app.jinja_env
    # Its pages paste tracebacks in as markup, and those can quote any text of an object.
    templates.loader = FunctionLoader(
        lambda name: stock.get_source(templates, name)[0].replace("<%= d.", "<%- d.")
    )

    @app.before_request
    def refuse_other_sites() -> None:
        # Loopback alone does not stop a page in the user's browser from posting here.
        origin = request.origin
        if urlsplit(request.host_url).hostname not in _LOCAL_NAMES or (
            origin and urlsplit(origin).netloc != request.host
        ):
            abort(403)

    @app.errorhandler(redis.RedisError)
    def redis_is_down(error: redis.RedisError) -> Response:
        return Response(f"Redis at {address} is unavailable: {error}", 503, mimetype="text/plain")

    return app
