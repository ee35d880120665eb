"""Puts the application together, and serves it."""

import contextlib
import re

import redis
from flask import Flask, g, render_template
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from kubeshard.errors import RedisUnavailable, SetupError
from kubeshard.log import log
from kubeshard.runtime.listening import listening_socket
from kubeshard.store.inspection.status import Status
from kubeshard.store.redis_errors import translate
from kubeshard_cli.children import interrupt_on_termination
from kubeshard_cli.dashboard import access, actions, formats, pages, rq_pages
from kubeshard_cli.lasting_store import lasting_store

_PREFIX = re.compile(r"(/?[\w~-][\w.~:-]*(/[\w.~:-]+)*)?/?", re.ASCII)
_THREADS = 8


def serve_dashboard(redis_url: str, host: str, port: int, password: str, prefix: str) -> None:
    if host not in access.LOCAL_NAMES and not password:
        raise SetupError(f"to listen on {host}, set KUBESHARD_DASHBOARD_PASSWORD")
    if not _PREFIX.fullmatch(prefix):
        raise SetupError("set KUBESHARD_DASHBOARD_PREFIX to a plain path, such as /kubeshard")
    app, prefix = _application(redis_url, password), f"/{prefix.strip('/')}".rstrip("/")
    try:
        sockets = [listening_socket(host, port)]
        server = create_server(app, sockets=sockets, url_prefix=prefix, threads=_THREADS)
    except (OSError, ValueError) as error:
        raise SetupError(
            f"cannot listen on {host}:{port} ({error}): set KUBESHARD_DASHBOARD_PORT or _HOST"
        ) from None
    log.info(f"the dashboard is at http://{host}:{port}{prefix}/")
    interrupt_on_termination()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()


def _application(redis_url: str, password: str) -> Flask:
    app, store = Flask(__name__), lasting_store(redis_url)
    # The router's own redirects name a scheme and a host, which are wrong behind a proxy.
    app.url_map.redirect_defaults = app.url_map.strict_slashes = app.url_map.merge_slashes = False
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    formats.add_to(app)
    access.guard(app, password)

    @app.before_request
    def connect() -> None:
        g.store = store
        if pages.needs_redis():
            # Read each time, or a page that is open during a FLUSHDB would restore the old count.
            store.find_shard_count()
        if pages.is_page():
            g.status = Status(store, sample=False)

    @app.context_processor
    def for_every_page() -> dict[str, object]:
        return {"status": g.get("status"), "address": store.address}

    @app.errorhandler(RedisUnavailable)
    @app.errorhandler(SetupError)
    def cannot_read(error: Exception) -> tuple[str, int]:
        text = str(error)
        return render_template("outage.html", text=text[:1].upper() + text[1:]), 503

    @app.errorhandler(redis.RedisError)
    def rq_cannot_read(error: redis.RedisError) -> tuple[str, int]:
        return cannot_read(translate(error, store.address, store.shard_count, None))

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[str, int]:
        page = render_template("message.html", title=error.name, text=error.description)
        return page, error.code or 500

    # Ours come first, so that the first page is not rq-dashboard's list of queues.
    app.register_blueprint(pages.blueprint)
    app.register_blueprint(actions.blueprint)
    rq_pages.add_to(app, store)
    return app
