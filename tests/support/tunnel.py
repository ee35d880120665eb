"""A loopback proxy that speaks HTTP, HTTPS and SOCKS5. Every host name leads to 127.0.0.1."""

import contextlib
import re
import select
import socket
import threading
from base64 import b64decode
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import NamedTuple


class Visit(NamedTuple):
    method: str
    login: str
    host: str
    port: int


class LoopbackServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.port, self.seen, self._tls = self.server_address[1], [], tls
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):  # a client may leave, or refuse the certificate
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseRequestHandler):
    def handle(self):
        client, hello = self.request, self.request.recv(65536)
        if not hello:
            return
        visit, accepted, passed_on = self._socks(hello) if hello[0] == 5 else self._http(hello)
        self.server.seen.append(visit)
        with socket.create_connection(("127.0.0.1", visit.port)) as target:
            client.sendall(accepted)
            target.sendall(passed_on)
            while data := (side := select.select([client, target], [], [])[0][0]).recv(65536):
                (target if side is client else client).sendall(data)

    def _socks(self, hello):
        client, login = self.request, b""
        if 2 in hello[2:]:  # it offers a login
            client.sendall(b"\5\2")
            given = client.recv(4096)
            login = given[2 : 2 + given[1]] + b":" + given[3 + given[1] :]
        client.sendall(b"\1\0" if login else b"\5\0")
        asked = client.recv(4096)
        host = asked[5:-2].decode() if asked[3] == 3 else socket.inet_ntoa(asked[4:-2])
        visit = Visit("SOCKS", login.decode(), host, int.from_bytes(asked[-2:]))
        return visit, b"\5\0\0\1" + bytes(6), b""

    def _http(self, hello):
        method, host, port = re.match(rb"(\w+) (?:http://)?([^ /]+):(\d+)", hello).groups()
        login = re.search(rb"Proxy-Authorization: Basic (\S+)", hello)
        login = b64decode(login[1]).decode() if login else ""
        visit = Visit(method.decode(), login, host.decode(), int(port))
        if method == b"CONNECT":
            return visit, b"HTTP/1.1 200 OK\r\n\r\n", b""
        return visit, b"", re.sub(rb"http://[^/]+", b"", hello, count=1)


class Tunnel(LoopbackServer):
    def __init__(self, tls=None):
        super().__init__(_Relay, tls)
