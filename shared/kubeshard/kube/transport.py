"""HTTP/1.1 to one API server, parsed by llhttp.

urllib3 cannot hand over "what has arrived so far" of a stream without blocking, which batching a
watch needs, and it spends several times the CPU on each request.
"""

import contextlib
import gzip
import http.client
import select
import socket
import ssl
import time
from base64 import b64encode
from collections import deque
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote

import httptools

_CONNECT_TIMEOUT = 10
# Load balancers drop idle connections without a word; one this young is still there.
_REUSE_WITHIN = 30
_READ_SIZE = 1 << 15
_BATCH_BYTES = 1 << 20


class Connection:
    """One request at a time. Every failure is an OSError."""

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self._socket = endpoint.dial()
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._used_at = 0.0
        self._finished = False
        self._keep_alive = False
        self.has_more = False
        """The last `read_lines` stopped at its size limit."""
        self.status = 0
        self.headers: dict[bytes, bytes] = {}

    def start(self, method: str, path: str, headers: str, body: bytes, deadline: float) -> None:
        """Sends a request and waits for the status and headers of its answer."""
        self.status, self.headers, self._finished = 0, {}, False
        head = (
            f"{method} {self._endpoint.prefix}{path} HTTP/1.1\r\n{self._endpoint.headers}"
            f"{headers}Content-Length: {len(body)}\r\n\r\n"
        )
        self._wait_until(deadline)
        self._socket.sendall(head.encode() + body)
        while not self.status:
            self._receive()

    def read_body(self, deadline: float) -> bytes:
        while not self._finished:
            self._wait_until(deadline)
            self._receive()
        self._used_at = time.monotonic()
        body = b"".join(self._chunks)
        self._chunks.clear()
        return gzip.decompress(body) if b"content-encoding" in self.headers else body

    def read_lines(self, silence: float) -> bytes:
        """Every whole line that has arrived, waiting only if there is none. Empty at the end."""
        if self._socket.gettimeout():
            self._socket.setblocking(False)
        while True:
            size = 0
            with contextlib.suppress(ssl.SSLWantReadError, BlockingIOError):
                while not self._finished and size < _BATCH_BYTES:
                    size += self._receive()
            lines, _, rest = b"".join(self._chunks).rpartition(b"\n")
            self._chunks, self.has_more = [rest], size >= _BATCH_BYTES
            if lines or self._finished:
                return lines
            if not self.has_more and not self._readable.poll(silence * 1000):
                raise TimeoutError(f"nothing arrived for {silence:g} s")

    def reusable(self) -> bool:
        young = time.monotonic() - self._used_at < _REUSE_WITHIN
        # Between requests, only the server's goodbye makes the socket readable.
        return self._keep_alive and young and not self._readable.poll(0)

    def interrupt(self) -> None:
        """Makes a read in another thread fail now."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _wait_until(self, deadline: float) -> None:
        if (remaining := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(remaining)

    def _receive(self) -> int:
        if not (data := self._socket.recv(_READ_SIZE)):
            raise ConnectionError("the connection was closed")
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            raise ConnectionError(f"the answer is not HTTP: {error}") from None
        return len(data)

    # The parser's callbacks.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self._keep_alive = self._parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._finished = True


@dataclass(kw_only=True, repr=False)
class Endpoint:
    """An API server, one set of credentials, and the idle connections that carry them."""

    server: SplitResult
    tls: ssl.SSLContext | None
    tls_name: str
    proxy: SplitResult | None
    identity: str
    """Header lines."""
    compress: bool
    renew_at: float
    _idle: deque[Connection] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self.address = self.server.netloc.rpartition("@")[2]
        self.prefix = self.server.path.rstrip("/")
        self.headers = f"Host: {self.address}\r\nUser-Agent: kubeshard\r\n{self.identity}"

    def take(self) -> Connection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).reusable():
                connection.close()
            return connection
        return Connection(self)

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def dial(self) -> socket.socket:
        host, port = str(self.server.hostname), self.server.port or (443 if self.tls else 80)
        if (proxy := self.proxy) and proxy.scheme == "socks5":
            return self._secure(_through_socks(proxy, host, port))
        if proxy:
            route = http.client.HTTPConnection(
                str(proxy.hostname), proxy.port or 80, _CONNECT_TIMEOUT
            )
            login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
            route.set_tunnel(
                host, port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
            )
        else:
            route = http.client.HTTPConnection(host, port, _CONNECT_TIMEOUT)
        route.connect()
        return self._secure(route.sock)

    def _secure(self, plain: socket.socket) -> socket.socket:
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return self.tls.wrap_socket(plain, server_hostname=self.tls_name) if self.tls else plain


def _through_socks(proxy: SplitResult, host: str, port: int) -> socket.socket:
    from python_socks import ProxyError
    from python_socks.sync import Proxy

    try:
        plain: socket.socket = Proxy.from_url(proxy.geturl()).connect(host, port, _CONNECT_TIMEOUT)
    except ProxyError as error:
        raise ConnectionError(f"the proxy refuses: {error}") from None
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain
