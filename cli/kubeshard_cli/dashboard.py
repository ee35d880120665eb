"""`kubeshard dashboard`: rq-dashboard, on loopback or with a password, and with pickle disabled."""

import contextlib
import re
from hmac import compare_digest
from urllib.parse import urlsplit

import redis
from flask import Flask, abort, request
from jinja2 import FunctionLoader
from rq_dashboard import web
from rq_dashboard.cli import make_flask_app
from waitress.server import create_server
from werkzeug import Response

from kubeshard.errors import SetupError
from kubeshard.log import log
from kubeshard.runtime.listening import listening_socket
from kubeshard.store.rq_adapter.client import rq_client
from kubeshard.store.rq_adapter.jobs import Serializer, forbid_pickle
from kubeshard.store.topology import Topology
from kubeshard.store.url import describe
from kubeshard_cli.children import interrupt_on_termination

_LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")
_VALUE_IN_SCRIPT = re.compile(r"""(['"]?){{ *(.+?)(?:\|tojson\|safe)? *}}\1""")
_ESCAPED_BY_JQUERY = re.compile(r"\$\('<div/>'\)\.text\((.+?)\)\.html\(\)")


def serve_dashboard(redis_url: str, host: str, port: int, password: str) -> None:
    if host not in _LOCAL_NAMES and not password:
        raise SetupError(f"to listen on {host}, set KUBESHARD_DASHBOARD_PASSWORD")
    try:
        server = create_server(
            _application(redis_url, password), sockets=[listening_socket(host, port)]
        )
    except (OSError, ValueError) as error:
        raise SetupError(
            f"cannot listen on {host}:{port} ({error}): set KUBESHARD_DASHBOARD_PORT or _HOST"
        ) from None
    log.info(f"the dashboard is at http://{host}:{port}/")
    interrupt_on_termination()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()


def _escaping(name: str, source: str) -> str:
    """One of rq-dashboard's templates, rewritten to escape every value.

    The originals insert parts of the URL unescaped, and also tracebacks, which can quote any
    object.
    """
    if name.endswith(".js"):
        return _VALUE_IN_SCRIPT.sub(r"{{ \2|tojson }}", source)
    # The browser fills in the rows with Underscore, which escapes `<%-` and not `<%=`.
    return _ESCAPED_BY_JQUERY.sub(r"\1", source).replace("<%=", "<%-")


def _application(redis_url: str, password: str) -> Flask:
    client, address = rq_client(redis_url, Topology(redis_url)), describe(redis_url)
    # rq-dashboard's Requeue button and worker list name no serializer, so RQ would use pickle.
    forbid_pickle()
    web.config.serializer = Serializer
    # rq-dashboard would open a connection pool for each request, from a URL that it shows on every
    # page. Give it our client, and an address without the password.
    web.from_url = lambda *_, **__: (None, client)
    app: Flask = make_flask_app(None, None, None, "")
    app.config["RQ_DASHBOARD_REDIS_URL"] = address
    web.setup_rq_connection(app)
    stock, templates = app.create_global_jinja_loader(), app.jinja_env
    templates.loader = FunctionLoader(
        lambda name: _escaping(name, stock.get_source(templates, name)[0])
    )

    @app.before_request
    def check_access() -> Response | None:
        # Block cross-site requests and DNS rebinding. Another site's page can make the browser send
        # requests here, even to loopback and with a remembered password.
        is_foreign = request.origin and urlsplit(request.origin).netloc != request.host
        acts_on_get = request.endpoint == "rq_dashboard.requeue_all" and request.method != "POST"
        is_rebound = not password and urlsplit(request.host_url).hostname not in _LOCAL_NAMES
        if is_foreign or acts_on_get or is_rebound:
            abort(403)
        given = (request.authorization and request.authorization.password) or ""
        if password and not compare_digest(given.encode(), password.encode()):
            return Response("", 401, {"WWW-Authenticate": 'Basic realm="kubeshard"'})
        return None

    @app.errorhandler(redis.RedisError)
    def redis_is_down(error: redis.RedisError) -> Response:
        return Response(f"Redis at {address} is unavailable: {error}", 503, mimetype="text/plain")

    return app
