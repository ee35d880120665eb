"""HTTP/1.1 to one API server, parsed by llhttp.

urllib3 cannot hand over "what has arrived so far" of a stream without blocking, which batching a
watch needs, and it spends several times the CPU on each request.
"""

import contextlib
import gzip
import io
import select
import socket
import ssl
import time
import zlib

import httptools

from kubeshard.kube.dialing import NestedTls

# Load balancers drop idle connections silently, so one that has been idle for more seconds than
# this is not reused.
_REUSE_WITHIN = 30
_READ_SIZE = 1 << 15
_BATCH_BYTES = 1 << 20
_LARGE_BODY, _BATCH_DELAY = 1 << 16, 0.002


class AnswerTooLarge(Exception):
    """An answer has more bytes than its caller allowed. The rest of it was not read."""


class Connection:
    """One request at a time. Every failure of the connection is an OSError."""

    def __init__(self, opened: socket.socket | NestedTls, prefix: str, headers: str) -> None:
        """Every request's path starts with `prefix`, and its header lines with `headers`."""
        self._socket = opened
        self._prefix = prefix
        self._headers = headers
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append  # the parser's callback; a method would cost more
        self._parser = httptools.HttpResponseParser(self)
        self._used_at = 0.0
        self._finished = False
        self._keep_alive = False
        self._asks_to_upgrade = self._is_upgraded = False
        self.has_more = False
        """The last `read_lines` stopped at its size limit."""
        self.status = 0
        self.headers: dict[bytes, bytes] = {}

    def start(self, method: str, path: str, headers: str, body: bytes, deadline: float) -> None:
        """Sends a request and waits for the status and headers of its answer."""
        self.status, self.headers, self._finished = 0, {}, False
        self._asks_to_upgrade = "\nUpgrade:" in headers
        head = (
            f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
            f"{headers}Content-Length: {len(body)}\r\n\r\n"
        )
        self.send(head.encode() + body, deadline)
        self._receive()
        while not self.status:
            self._wait_until(deadline)
            self._receive()

    def send(self, data: bytes, deadline: float) -> None:
        self._wait_until(deadline)
        self._socket.sendall(data)

    def read_body(self, deadline: float, most_bytes: int | None = None) -> bytes:
        """Raises `AnswerTooLarge` past `most_bytes`, whether compressed or not."""
        received = 0
        while not self._finished:
            self._wait_until(deadline)
            received += self._receive()
            if received > _LARGE_BODY:
                received += self._receive_batch()
            if most_bytes and received > most_bytes:
                self._chunks.clear()
                raise AnswerTooLarge
        self._used_at = time.monotonic()
        body = b"".join(self._chunks)
        self._chunks.clear()
        if self.headers.get(b"content-encoding") != b"gzip":
            return body
        try:
            if not most_bytes:
                return gzip.decompress(body)
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most_bytes + 1)
        except (EOFError, zlib.error) as error:
            raise ConnectionError(f"the answer is damaged: {error}") from None
        if len(body) > most_bytes:
            raise AnswerTooLarge
        return body

    def read_lines(self, silence: float) -> bytes:
        """Every whole line that has arrived, waiting only if there is none. Empty at the end."""
        while True:
            size = self._receive_what_has_arrived()
            lines, _, rest = b"".join(self._chunks).rpartition(b"\n")
            self._chunks[:], self.has_more = [rest], size >= _BATCH_BYTES
            if lines or self._finished:
                return lines
            if not self.has_more and not self._readable.poll(silence * 1000):
                raise TimeoutError(f"nothing arrived for {silence:g} s")

    def read_some(self, wait: float) -> bytes | None:
        """What has arrived of a stream. Empty at its end, and None if nothing comes in time."""
        while True:
            try:
                self._receive_what_has_arrived()
            except OSError:
                if not self._chunks:  # or else the next call meets the failure
                    raise
            data = b"".join(self._chunks)
            self._chunks.clear()
            if data or self._finished:
                return data
            if not self._readable.poll(wait * 1000):
                return None

    def fileno(self) -> int:
        """For a caller that waits on more than this connection, once `read_lines` has timed out."""
        return self._socket.fileno()

    def is_expired(self) -> bool:
        return time.monotonic() - self._used_at >= _REUSE_WITHIN

    def reusable(self) -> bool:
        # Between requests, the socket is readable only if the server has closed it.
        return self._keep_alive and not self.is_expired() and not self._readable.poll(0)

    def was_dropped_while_idle(self) -> bool:
        """After a failure: whether it had served a request before, and this one got no answer."""
        return bool(self._used_at) and not self.status

    def interrupt(self) -> None:
        """Makes a read in another thread fail now."""
        outermost = self._socket.outer if isinstance(self._socket, NestedTls) else self._socket
        with contextlib.suppress(OSError):
            socket.socket.shutdown(outermost, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _wait_until(self, deadline: float) -> None:
        if (remaining := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(remaining)

    def _receive_batch(self) -> int:
        """Sleeps for a moment once it has caught up with the server.

        The server writes a list 4 KB at a time, and waking for a piece costs more than reading it.
        """
        size = self._receive_what_has_arrived()
        if size < _BATCH_BYTES and not self._finished:
            time.sleep(_BATCH_DELAY)
        return size

    def _receive_what_has_arrived(self) -> int:
        if self._socket.gettimeout():
            self._socket.settimeout(0)
        size = 0
        with contextlib.suppress(ssl.SSLWantReadError, BlockingIOError):
            while not self._finished and size < _BATCH_BYTES:
                size += self._receive()
        return size

    def _receive(self) -> int:
        data = self._socket.recv(_READ_SIZE)
        if self._is_upgraded:  # it is no longer HTTP
            self._chunks.append(data)
            self._finished = not data
            return len(data)
        if not data:
            # An answer that states no length, as in HTTP/1.0, ends with its connection.
            if not self.status or self.headers.keys() & {b"content-length", b"transfer-encoding"}:
                raise ConnectionError("the connection was closed")
            self._finished = True
            return 0
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not (self._asks_to_upgrade and isinstance(error, httptools.HttpParserUpgrade)):
                raise ConnectionError(f"the answer is not HTTP: {error}") from None
            self.status, self._is_upgraded, self._finished = 101, True, False
            self._chunks.append(data[error.args[0] :])
        return len(data)

    # The parser's callbacks.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            if status != 101:  # the real answer is still to come
                self.headers = {}
            return
        self.status = status
        self._keep_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._finished = self.status != 0
