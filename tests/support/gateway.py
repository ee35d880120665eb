"""A loopback reverse proxy before a real API server, which rewords its answers or redirects."""

import http.client
import ssl
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler

from tests.support.tunnel import LoopbackServer

MOVED = "/moved"


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        gateway, body = self.server, self._body()
        certificate = isinstance(self.request, ssl.SSLSocket) and self.request.getpeercert()
        gateway.seen.append((self.headers, certificate))
        if gateway.redirect and not self.path.startswith(MOVED):
            status, base = gateway.redirect
            head = f"HTTP/1.1 {status} Moved\r\nLocation: {base}{self.path}\r\n"
            self.wfile.write(f"{head}Content-Length: 0\r\n\r\n".encode())
            return
        for status in gateway.interim:
            self.wfile.write(b"HTTP/1.1 %d Wait\r\nContent-Encoding: gzip\r\n\r\n" % status)
            time.sleep(0.05)  # so that the client reads it by itself
        passed = ("accept", "authorization", "content-type", "impersonate-user")
        headers = {name: self.headers[name] for name in passed if name in self.headers}
        if gateway.token:
            headers["authorization"] = f"Bearer {gateway.token}"
        tls = ssl.create_default_context(cafile=gateway.behind.folder / "apiserver.crt")
        upstream = http.client.HTTPSConnection("127.0.0.1", gateway.behind.port, context=tls)
        with closing(upstream):
            upstream.request(self.command, self.path.removeprefix(MOVED), body, headers)
            answer = upstream.getresponse()
            content = answer.read()
        head = gateway.head.format(status=answer.status, length=len(content))
        kind = answer.headers["Content-Type"]
        self.wfile.write(f"{head}\r\nContent-Type: {kind}\r\n\r\n".encode() + content)
        self.close_connection = "{length}" not in gateway.head

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))


class Gateway(LoopbackServer):
    """`seen` has each request's headers and client certificate."""

    def __init__(self, behind, tls=None, *, token=""):
        """With a `token` it signs in for its clients, as `kubectl proxy` does."""
        self.behind, self.token = behind, token
        self.head = "HTTP/1.1 {status} X\r\nContent-Length: {length}"
        self.interim = ()
        """Statuses to send before the answer, with a header that does not apply to it."""
        self.redirect = None
        """A status, and what to put before the path. Paths under MOVED are served regardless."""
        super().__init__(_Forward, tls)
