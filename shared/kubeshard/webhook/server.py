"""The HTTPS server. It hands each request's body to the reviewer of its path."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import Histogram

from kubeshard.webhook.reviews import Malformed

_READ_WITHIN = 30  # an API server waits no longer than this for the answer
_IDLE_FOR = 120  # longer than an API server keeps an idle connection, so that it is first to close
_FINISH_WITHIN = 10
_SECONDS = Histogram(
    "kubeshard_webhook_seconds",
    "Time to answer a review.",
    ["webhook", "outcome"],
    buckets=(0.001, 0.01, 0.1, 1, 10),
)


class Reviewer(Protocol):
    largest_review: int

    async def review(self, body: bytes) -> tuple[str, bytes]:
        """The outcome, for the metrics, and the answer. Raises `Malformed`."""


class Server:
    def __init__(self, reviewers: Mapping[str, Reviewer]) -> None:
        self._reviewers = reviewers
        self.tls: ssl.SSLContext | None = None
        """What new connections get. Any thread may replace it, and open connections go on."""

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """At the end, it finishes the reviews that are under way."""
        handshakes = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        handshakes.sni_callback = self._choose_certificate
        server = web.Server(
            self._handle,
            handler_cancellation=True,  # a review that the API server has given up is not started
            access_log=None,
            keepalive_timeout=_IDLE_FOR,
            auto_decompress=False,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_FINISH_WITHIN)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=handshakes, backlog=1024).start()
        try:
            yield
        finally:
            await runner.cleanup()

    def _choose_certificate(
        self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object
    ) -> None:
        if self.tls:
            connection.context = self.tls

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        began = time.perf_counter()
        if not (reviewer := self._reviewers.get(path := request.path)):
            return _error(404, "no webhook has this path")
        if request.method != "POST":
            return _error(405, "a review must be sent with POST")
        outcome = "abandoned"
        try:
            if (body := await _read(request, reviewer.largest_review)) is None:
                outcome = "malformed"
                return _error(413, f"a review may have at most {reviewer.largest_review >> 20} MiB")
            outcome, answer = await reviewer.review(body)
            return web.Response(body=answer, content_type="application/json")
        except Malformed as error:
            outcome = "malformed"
            return _error(400, str(error))
        except TimeoutError:
            return _error(408, f"the review did not arrive within {_READ_WITHIN} s")
        finally:
            _SECONDS.labels(path, outcome).observe(time.perf_counter() - began)


async def _read(request: web.BaseRequest, limit: int) -> bytes | None:
    """None if the body is larger than the limit."""
    if (request.content_length or 0) > limit:
        return None
    content = request.content
    body = bytearray(content.read_nowait())
    if not content.at_eof():  # a small body comes with its headers, and needs no timer
        async with asyncio.timeout(_READ_WITHIN):
            while len(body) <= limit and (chunk := await content.readany()):
                body += chunk
    return bytes(body) if len(body) <= limit else None


def _error(status: int, message: str) -> web.Response:
    return web.Response(status=status, text=f"{message}\n")
