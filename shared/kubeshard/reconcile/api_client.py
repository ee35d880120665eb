"""The `ApiClient` of the `kubernetes` package, on top of our own connections.

The package builds each request and decodes its answer. All between those is ours: credentials,
proxies, the rate limit, the lease check and expectations. Importing the package takes much time and
memory, so only `ctx.api_client` imports this module.
"""

import io
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from http.client import responses
from string import punctuation
from typing import Any
from urllib.parse import parse_qs, quote

import msgspec
from kubernetes.client import ApiClient, Configuration
from kubernetes.stream import ws_client
from urllib3 import HTTPHeaderDict, HTTPResponse, Timeout

from kubeshard.api.fingerprint import fingerprint
from kubeshard.api.manifest import Manifest, with_generated_name
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import JSON, Answer
from kubeshard.kube.paths import ResourcePath, parse_path
from kubeshard.kube.transport import Connection
from kubeshard.kube.websockets import open_websocket
from kubeshard.reconcile.live_requests import LiveRequests, Target

_OUR_HEADERS = ("authorization", "user-agent", "host", "content-length", "accept-encoding")
_PIECE = 1 << 16
_LONGEST_WAIT = 60


def api_client(requests: LiveRequests) -> ApiClient:
    configuration = _Configuration(requests)
    client = ApiClient(configuration)
    client.rest_client.pool_manager = configuration.transport  # type: ignore[assignment]
    return client


class _Configuration(Configuration):
    def __init__(self, requests: LiveRequests) -> None:
        # No request goes to this host. It differs by cluster, as `DynamicClient` caches by host.
        host = f"https://{fingerprint(requests.cluster.name)}.kubeshard.invalid"
        super().__init__(host, proxy="", no_proxy="")
        self.transport = _Transport(requests, host)


class _Transport:
    """Takes the place of urllib3's `PoolManager`."""

    def __init__(self, requests: LiveRequests, host: str) -> None:
        self._requests = requests
        self._cluster = requests.cluster
        self._host = host

    def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        body: str | bytes | None = None,
        timeout: Timeout | None = None,
        fields: object = None,
        **_: object,
    ) -> HTTPResponse:
        if fields:
            raise TypeError("the API server takes no forms")
        path, sent = self._path(url), _without_ours(headers)
        payload = body.encode() if isinstance(body, str) else body or b""
        seconds = _seconds(timeout)
        try:
            with self._requests.waiting():
                if method not in ("GET", "HEAD", "OPTIONS"):
                    answer = self._write(method, path, sent, payload, seconds)
                else:
                    stream = _is_stream(path)
                    answer = self._cluster.exchange(method, path, sent, b"", seconds, stream=stream)
                    if stream:
                        raw = _Stream(answer.connection, self._requests, seconds)
                        return _response(answer, io.BufferedReader(raw))
        except ApiError as error:  # the package makes its own `ApiException` of this
            return _refusal(error)
        return _response(answer, io.BytesIO(answer.body))

    def websocket(self, url: str, headers: Mapping[str, str]) -> Any:
        lease = self._requests.lease
        lease.check()  # a command in a container may change anything
        protocols = headers.get("sec-websocket-protocol") or (
            f"{ws_client.V5_CHANNEL_PROTOCOL},{ws_client.V4_CHANNEL_PROTOCOL}"
        )
        path = self._path(url.replace("wss://", "https://", 1))
        with self._requests.waiting():
            return open_websocket(self._cluster, path, protocols, lambda: lease.deadline)

    def clear(self) -> None:
        """Called by `ApiClient.close`. The connections are the worker's, and stay open."""

    def _path(self, url: str) -> str:
        if not url.startswith(f"{self._host}/"):
            raise TypeError("this ApiClient reaches only its own cluster: leave its host unchanged")
        return quote(url.removeprefix(self._host), safe=punctuation)

    def _write(
        self, method: str, path: str, headers: dict[str, str], payload: bytes, seconds: float | None
    ) -> Answer:
        place = parse_path(path)
        is_proxied = place and place.subresource.startswith("proxy")
        # The package lets an empty name through, and the delete of one object then deletes all.
        if not is_proxied and (bare := path.partition("?")[0]).endswith("/"):
            raise ValueError(f"{method} {bare} names no object: the name is empty")
        if not place or is_proxied:  # it is no write of an object
            self._requests.lease.check()
            return self._cluster.exchange(method, path, headers, payload, seconds)
        body, answers = _as_object(payload), []
        group, _, version = place.api.rpartition("/")
        api_resource = self._cluster.discovery.find_plural(group, place.plural, version)
        is_create = method == "POST" and not place.name
        if is_create and self._requests.awaited_views(api_resource):
            payload = msgspec.json.encode(body := with_generated_name(body)) if body else payload

        def request(timeout: float) -> bytes:
            timeout = min(timeout, seconds or timeout)
            # If the reply is lost, the next pass counts on a create not landing after its timeout.
            limit = f"{'&' if '?' in path else '?'}timeout={timeout:.3f}s" if is_create else ""
            answers.append(self._cluster.exchange(method, path + limit, headers, payload, timeout))
            return answers[0].body

        target = Target(api_resource, _full_name(place, body), place.subresource)
        dry_run = "dryRun" in _query(path) or "dryRun" in body
        self._requests.write(method, target, body, request, dry_run=dry_run)
        return answers[0]


class _Stream(io.RawIOBase):
    """The body of a log or a watch, which is read as it arrives, until the pass's deadline."""

    def __init__(self, connection: Connection, requests: LiveRequests, silence: float | None):
        self._connection = connection
        self._requests = requests
        self._silence = silence or float("inf")
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            try:
                with self._requests.waiting():
                    self._unread = memoryview(self._receive())
            except OSError as error:
                raise self._requests.cluster.unavailable(error) from None
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def _receive(self) -> bytes:
        give_up_at, lease = time.monotonic() + self._silence, self._requests.lease
        while (left := min(give_up_at, lease.deadline) - time.monotonic()) > 0:
            if (data := self._connection.read_some(min(left, _LONGEST_WAIT))) is not None:
                return data
        lease.check()
        raise TimeoutError(f"nothing arrived for {self._silence:g} s")

    def close(self) -> None:
        self._connection.close()
        super().close()


class _Response(HTTPResponse):
    def stream(
        self, amt: int | None = _PIECE, decode_content: bool | None = None
    ) -> Generator[bytes]:
        """urllib3 would wait for `amt` bytes, since it does not see the answer's chunks."""
        while data := self.read1(amt or _PIECE):
            yield data


def _response(answer: Answer, body: io.BufferedIOBase) -> HTTPResponse:
    # The body has been decoded already, so the headers that describe its encoding no longer hold.
    headers = {
        name.decode(): value.decode("latin-1")
        for name, value in answer.headers.items()
        if name not in (b"content-length", b"content-encoding", b"transfer-encoding")
    }
    reason = responses.get(answer.status)
    return _Response(body, headers, answer.status, reason=reason, preload_content=False)


class _RefusalHeaders(HTTPHeaderDict):
    """Every kind of `ApiException` keeps the answer's headers, so they can carry our error."""

    error: ApiError
    """`api_exceptions.as_reported` looks for it."""


def _refusal(error: ApiError) -> HTTPResponse:
    status = {"kind": "Status", "code": error.code, "reason": error.reason, "message": str(error)}
    headers = _RefusalHeaders()
    headers.error = error
    headers["content-type"] = JSON if _as_object(error.body) or not error.body else "text/plain"
    if error.retry_after:
        headers["retry-after"] = f"{error.retry_after:.0f}"
    body = io.BytesIO(error.body or msgspec.json.encode(status))
    reason = responses.get(error.code)
    return _Response(body, headers, error.code, reason=reason, preload_content=False)


def _without_ours(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _OUR_HEADERS}


def _seconds(timeout: Timeout | None) -> float | None:
    seconds = timeout and (timeout.total or timeout.read_timeout)
    return seconds if isinstance(seconds, int | float) else None


def _query(path: str) -> dict[str, list[str]]:
    return parse_qs(path.partition("?")[2])


def _is_stream(path: str) -> bool:
    place = parse_path(path)
    is_watch = _query(path).get("watch", [""])[0].lower() in ("true", "1")
    return is_watch or (place is not None and place.subresource == "log")


def _as_object(payload: bytes) -> Manifest:
    """Empty for what is no JSON object, such as a JSON patch."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(payload, type=Manifest)
    return {}


def _full_name(place: ResourcePath, body: Manifest) -> str:
    """Empty for a request that names no object, such as a review or the delete of a collection."""
    name = place.name or (body.get("metadata") or {}).get("name")
    return f"{place.namespace}/{name}".removeprefix("/") if name else ""


def _create_websocket(configuration: Configuration, url: str, headers: Any = None) -> Any:
    if isinstance(configuration, _Configuration):
        return configuration.transport.websocket(url, headers or {})
    return _their_create_websocket(configuration, url, headers)


# `kubernetes.stream` goes round the `ApiClient`, and offers no hook. It would connect by itself,
# with neither our client certificate nor our proxy. Other clients keep the package's own way.
_their_create_websocket: Any = ws_client.create_websocket
ws_client.create_websocket = _create_websocket
