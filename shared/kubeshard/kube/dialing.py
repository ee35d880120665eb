"""Opens a socket to a server, directly or through a proxy. Every failure is an OSError."""

import contextlib
import http.client
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import SplitResult, unquote

from kubeshard.kube.proxies import host_and_port

T = TypeVar("T")

_CONNECT_TIMEOUT = 10
_READ_SIZE = 1 << 15


class NestedTls:
    """TLS with the server, inside the TLS with an https proxy. `ssl` cannot wrap a socket twice."""

    def __init__(self, outer: ssl.SSLSocket, tls: ssl.SSLContext, name: str) -> None:
        self.outer = outer
        self.fileno, self.close = outer.fileno, outer.close
        self.gettimeout, self.settimeout = outer.gettimeout, outer.settimeout
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._inner = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
        self._complete(self._inner.do_handshake)

    def sendall(self, data: bytes) -> None:
        self._complete(lambda: self._inner.write(data))

    def recv(self, size: int) -> bytes:
        try:
            return self._complete(lambda: self._inner.read(size))
        except ssl.SSLEOFError:  # a socket of `ssl` also takes this for the end
            return b""

    def _complete(self, step: Callable[[], T]) -> T:
        """Carries bytes between the two layers until the inner one can finish its step."""
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                result = step()
                self._flush()
                return result
            self._flush()
            if data := self.outer.recv(_READ_SIZE):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def _flush(self) -> None:
        if data := self._outgoing.read():
            self.outer.sendall(data)


def dial(
    server: SplitResult, proxy: SplitResult | None, tls: ssl.SSLContext, tls_name: str
) -> socket.socket | NestedTls:
    """As in kubectl, `tls` and `tls_name` also apply to an https proxy."""

    def name_of(url: SplitResult) -> str:
        return (tls_name or host_and_port(url)[0]).removesuffix(".")

    try:
        with contextlib.ExitStack() as on_failure:
            opened = on_failure.enter_context(_connect(server, proxy))
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if proxy and proxy.scheme == "https":
                opened = tls.wrap_socket(opened, server_hostname=name_of(proxy))
                on_failure.enter_context(opened)
            ready: socket.socket | NestedTls = opened
            if server.scheme == "https":
                if proxy and speaks_http(proxy):
                    _open_tunnel(opened, server, proxy)
                if isinstance(opened, ssl.SSLSocket):
                    ready = NestedTls(opened, tls, name_of(server))
                else:
                    ready = tls.wrap_socket(opened, server_hostname=name_of(server))
            on_failure.pop_all()
            return ready
    except UnicodeError as error:
        raise ConnectionError(f"the host name is not valid: {error}") from None


def speaks_http(proxy: SplitResult) -> bool:
    return proxy.scheme in ("http", "https")


def authority(url: SplitResult, *, with_port: bool = False) -> str:
    """The host and port as HTTP writes them. A default port is left out unless it is asked for."""
    host, port = host_and_port(url)
    host = f"[{host}]" if ":" in host else host
    return f"{host}:{port}" if with_port or url.port else host


def login_of(url: SplitResult) -> tuple[str, str]:
    return unquote(url.username or ""), unquote(url.password or "")


def basic_login(username: str, password: str) -> str:
    """The value of an Authorization header. Empty if there is no login."""
    encoded = b64encode(f"{username}:{password}".encode()).decode()
    return f"Basic {encoded}" if username or password else ""


def proxy_login_header(proxy: SplitResult) -> str:
    login = basic_login(*login_of(proxy))
    return login and f"Proxy-Authorization: {login}\r\n"


def _connect(server: SplitResult, proxy: SplitResult | None) -> socket.socket:
    if not proxy or speaks_http(proxy):
        return socket.create_connection(host_and_port(proxy or server), _CONNECT_TIMEOUT)
    from python_socks import ProxyError, ProxyType
    from python_socks.sync import Proxy

    # Go leaves the server's name for the proxy to resolve, under socks5 as under socks5h.
    socks = Proxy(ProxyType.SOCKS5, *host_and_port(proxy), *login_of(proxy), rdns=True)
    try:
        opened: socket.socket = socks.connect(*host_and_port(server), _CONNECT_TIMEOUT)
    except ProxyError as error:
        raise ConnectionError(f"the proxy refuses: {error}") from None
    return opened


def _open_tunnel(opened: socket.socket, server: SplitResult, proxy: SplitResult) -> None:
    target = authority(server, with_port=True)
    request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{proxy_login_header(proxy)}\r\n"
    opened.sendall(request.encode())
    with http.client.HTTPResponse(opened, method="CONNECT") as answer:
        try:
            answer.begin()
        except http.client.HTTPException as error:
            raise ConnectionError(f"the proxy's answer is not HTTP: {error!r}") from None
    if answer.status != 200:
        raise ConnectionError(f"the proxy refuses: {answer.status} {answer.reason}")
