"""An API server's address, one set of credentials, and the idle connections that carry them."""

import contextlib
import ssl
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from kubeshard.kube.dialing import authority, dial, proxy_login_header, speaks_http
from kubeshard.kube.proxies import proxy_for
from kubeshard.kube.transport import Connection


@dataclass(kw_only=True, repr=False)
class Endpoint:
    server: SplitResult
    tls: ssl.SSLContext
    anonymous_tls: Callable[[], ssl.SSLContext]
    """Trusts the same authorities as `tls`, but shows no client certificate."""
    tls_name: str
    """The name that the server's certificate must have, if that is not its host's."""
    proxy_url: str
    identity: str
    """The authentication and impersonation headers, as lines ready to send."""
    compress: bool
    renew_at: float
    credentials_withheld: bool = False
    """True if a redirect from another host has led here, so that no credentials are sent."""

    def __post_init__(self) -> None:
        self.address = authority(self.server)
        self._origin = f"{self.server.scheme}://{self.address}"
        self.url = self._origin + self.server.path.rstrip("/")
        self._proxy = proxy_for(self.server, self.proxy_url)
        self._idle: deque[Connection] = deque()
        self._redirected_to: Endpoint | None = None

    def take(self) -> Connection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).reusable():
                connection.close()
            return connection
        prefix = self.server.path.rstrip("/")
        headers = f"Host: {self.address}\r\nUser-Agent: kubeshard\r\n{self.identity}"
        if self._proxy and speaks_http(self._proxy) and self.server.scheme == "http":
            # Plain HTTP needs no tunnel: the proxy is given each request with its whole URL.
            prefix, headers = self._origin + prefix, headers + proxy_login_header(self._proxy)
        return Connection(dial(self.server, self._proxy, self.tls, self.tls_name), prefix, headers)

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)
        # After a burst of requests, the connections at the bottom would never be looked at again.
        with contextlib.suppress(IndexError):
            while self._idle[0].is_expired():
                self._idle.popleft().close()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()
        if self._redirected_to:
            self._redirected_to.close()

    def redirect(self, path: str, location: bytes) -> tuple["Endpoint", str]:
        """Where a request for `path` goes next, and its path there. Raises ValueError."""
        asked = self.url + path
        url = urlsplit(urljoin(asked, quote(location, safe="%/:?#[]@!$&'()*+,;=")))
        if url.scheme not in ("https", self.server.scheme) or not url.hostname:
            raise ValueError("the new address is not an https one")
        server = urlsplit(f"{url.scheme}://{authority(url)}")
        if not (target := self._redirected_to) or target.server != server:
            target = replace(self, server=server)
            if server.hostname != urlsplit(self._origin).hostname:
                target.tls, target.identity = self.anonymous_tls(), ""
                target.credentials_withheld = True
            self._redirected_to = target  # kept for its connections
        return target, (url.path or "/") + (url.query and f"?{url.query}")
