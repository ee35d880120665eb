"""`/metrics`, `/healthz` and `/readyz`."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kubeshard.errors import RedisUnavailable, SetupError
from kubeshard.runtime.listening import listening_socket

Check = Callable[[], str | None]
"""Returns what is wrong, if anything."""


def serve_health(
    host: str,
    port: int,
    checks: dict[str, Check],
    pages: dict[str, Callable[[], object]],
    problems: Callable[[], list[str]],
) -> ThreadingHTTPServer:
    """Serves the endpoints on a background thread.

    `problems` returns errors that a restart would not fix. They fail no check, but a passing check
    lists them in its answer.
    """

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, generate_latest(), CONTENT_TYPE_LATEST)
            elif path in checks:
                problem = checks[path]()
                text = problem or "\n".join(f"degraded: {each}" for each in problems()) or "ok"
                self._answer(503 if problem else 200, f"{text}\n".encode())
            elif path in pages:
                try:
                    self._answer(200, msgspec.json.encode(pages[path]()), "application/json")
                except RedisUnavailable as outage:
                    self._answer(503, f"{outage}\n".encode())
            else:
                self._answer(404, b"try /metrics, /healthz or /readyz\n")

        def _answer(self, code: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every few seconds and would drown the log."""

    server = ThreadingHTTPServer((host, port), Handler, bind_and_activate=False)
    server.socket.close()
    try:
        server.socket = listening_socket(host, port)
    except OSError as error:
        raise SetupError(
            f"cannot listen on {host}:{port} ({error.strerror}): "
            "give each process its own KUBESHARD_HTTP_PORT"
        ) from None
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
    return server
