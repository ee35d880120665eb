"""Requests to one cluster. A write is resent only after a 401 or a redirect, which wrote nothing.

A proxy can answer 404 too, and a controller must not take that to mean that an object is gone. So a
404 becomes an `ApiError` only if its body or discovery confirms it. The reason is then `NotFound`
for the object, `NotServed` for its kind, or names what else is missing. Any other 404 raises
`Misrouted`, which callers treat as an outage.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from prometheus_client import Counter

from kubeshard import tracing
from kubeshard.api.confinement import Confinement, Place, identity_with
from kubeshard.api.resource import Head, decode_head
from kubeshard.api.text_values import encode_json
from kubeshard.errors import ApiError, ClusterUnavailable, SetupError, WrongCluster
from kubeshard.kube.api_errors import Misrouted, api_error, is_overload
from kubeshard.kube.discovery import Discovery
from kubeshard.kube.endpoint import Endpoint
from kubeshard.kube.paths import parse_path
from kubeshard.kube.request_span import describe_request
from kubeshard.kube.traffic import PASS_TIMEOUT, Traffic
from kubeshard.kube.transport import AnswerTooLarge, Connection

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
PAGE_SIZE = 500

_FEW_PAGES, _LARGE_PAGE_BYTES = 40, 6 << 20
_MOST_PAGE_BYTES = 16 << 20  # room for 500 objects of 32 KiB
_SHRINK_BY, _GROW_BY = 100, 4
_TIMEOUT = 65  # just past the server's own limit
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_SENDERS = 16
_LISTINGS = 4
_RENEW_AT_MOST_EVERY = 1
_IDENTIFY_WITHIN = 10
# The query string sets this request apart from a controller's own read of the namespace, which has
# to pass `Cluster.gate`.
_IDENTITY = f"/api/v1/namespaces/kube-system?timeout={_IDENTIFY_WITHIN}s"
_UNGATED = (_IDENTITY, "/livez", "/readyz")
_REQUESTS = Counter(
    "rest_client_requests", "Requests to API servers.", ["code", "host", "method", "cluster"]
)


def metadata_only(suffix: str = "") -> str:
    """What to accept when nothing but metadata is wanted. A list needs the suffix `List`."""
    return f"{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}"


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")
    remaining_item_count: int = 0


class Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class Answer(NamedTuple):
    connection: Connection
    """For a stream, which has no `body`. Otherwise another request may be using it by now."""
    body: bytes
    status: int
    headers: dict[bytes, bytes]


class _Request(NamedTuple):
    method: str
    path: str
    headers: str = ""
    body: bytes = b""
    stream: bool = False
    most_bytes: int | None = None


class Cluster:
    def __init__(
        self, name: str, load_endpoint: Callable[[], Endpoint], namespace: str = ""
    ) -> None:
        self.name = name
        self.namespace = namespace or "default"
        """The namespace that commands use when none is given."""
        self.traffic = Traffic(name)
        self.timeout: float = _TIMEOUT
        """Seconds, for requests outside a pass that give no timeout of their own."""
        self.discovery = Discovery(name, self.get)
        self.senders = ThreadPoolExecutor(_SENDERS, f"send to {name}")
        """Threads for parallel writes.

        Each cluster has its own, so a hanging one blocks no other.
        """
        self.listings = threading.Semaphore(_LISTINGS)
        self.gate: Callable[[str], None] | None = None
        """Called with the server's address before each request. It may raise `WrongCluster`."""
        self.confinement: Confinement | None = None
        """Set by `--namespaces`. Requests for anything else are refused without being sent."""
        self.last_uid = ""
        """What `identity` last returned."""
        self._load_endpoint = load_endpoint
        self._endpoint: Endpoint | None = None
        self._loaded_at = 0.0
        self._renewing = threading.Lock()

    def get(self, path: str) -> bytes:
        return self.request("GET", path)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float | None = None,
        most_bytes: int | None = None,
    ) -> bytes:
        """An answer of more than `most_bytes` raises `AnswerTooLarge`."""
        headers = f"Accept: {accept}\r\nContent-Type: {content_type}\r\n"
        payload = b"" if body is None else encode_json(body)
        request = _Request(method, path, headers, payload, most_bytes=most_bytes)
        return self._send(request, timeout).body

    def exchange(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        timeout: float | None,
        *,
        stream: bool = False,
    ) -> Answer:
        """A request that another library has put together."""
        if not all(f"{name}{value}".isprintable() for name, value in headers.items()):
            raise ValueError("a header of the request spans several lines")
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return self._send(_Request(method, path, lines, body, stream), timeout)

    def stream(self, path: str, *, accept: str, timeout: float) -> Connection:
        """The caller reads the lines, and closes the connection."""
        return self._send(_Request("GET", path, f"Accept: {accept}\r\n", stream=True), timeout)[0]

    def read(self, api: str, kind: str, full_name: str) -> bytes | None:
        """The object as it is now, or None if there is none."""
        try:
            return self.get(self.discovery.find(api, kind).item(full_name))
        except ApiError as error:
            # If only this version is not served, the object may well exist in another.
            if error.reason == "NotFound" or (
                error.reason == "NotServed" and not self.discovery.serves_any_version(api, kind)
            ):
                return None
            raise

    def read_head(self, api: str, kind: str, full_name: str) -> Head | None:
        body = self.read(api, kind, full_name)
        return None if body is None else decode_head(body)

    def pages(
        self,
        collection: str,
        query: dict[str, str],
        accept: str = JSON,
        size: int = PAGE_SIZE,
        first: dict[str, str] | None = None,
    ) -> Iterator[Page]:
        """The pages of one consistent list. Raises if the list expires halfway.

        The server limits a page by its number of objects, and not by bytes. So a page that turns
        out too large is dropped half read, and asked for again with far fewer objects.

        `first` has parameters for the first page alone, such as a version. They may make a server
        ignore the limit, so that page raises `AnswerTooLarge` if fewer objects do not help.

        With `--namespaces`, a list of all namespaces becomes one list for each that is served.
        """
        if collections := self._in_served_namespaces(collection):
            for each in collections:
                yield from self.pages(each, query, accept, size, first)
            return
        limit, start = size, first or {}
        while True:
            path = f"{collection}?{urlencode({**query, **start, 'limit': limit})}"
            try:
                most_bytes = _MOST_PAGE_BYTES if limit > 1 or first else None
                body = self.request("GET", path, accept=accept, most_bytes=most_bytes)
            except AnswerTooLarge:
                if limit == 1:
                    raise
                limit = max(1, limit // _SHRINK_BY)
                continue
            page = msgspec.json.decode(body, type=Page)
            yield page
            if not page.metadata.next_page:
                return
            first, start = None, {"continue": page.metadata.next_page}
            fitting = _LARGE_PAGE_BYTES * len(page.items or ()) // len(body)
            if limit < size:
                limit = max(1, min(fitting, _GROW_BY * limit, size))
            else:  # etcd counts the rest for every page, so a long list needs large pages
                wanted = max(limit, page.metadata.remaining_item_count // _FEW_PAGES)
                limit = max(size, min(wanted, fitting, _GROW_BY * size))

    def identity(self) -> str:
        """The UID of `kube-system`. It survives a new name or address, but not a rebuild.

        With `--namespaces` that may not be read, and `exempt_level` takes its place.
        """
        if self.confinement:
            level = self.exempt_level() or f"unidentified {self.name}"
            uid = identity_with(self.confinement.namespaces, level)
        else:
            body = self.request("GET", _IDENTITY, timeout=min(self.timeout, _IDENTIFY_WITHIN))
            uid = decode_head(body).metadata.uid
        self.last_uid = uid
        return uid

    def exempt_level(self) -> str:
        """Identifies the cluster for a process that may not read `kube-system`. It may be empty.

        API Priority and Fairness puts the UID of a request's priority level in a response header. A
        health check always gets the built-in level `exempt`, whose UID differs between clusters.
        """
        try:
            with closing(self.stream("/livez", accept="*/*", timeout=_IDENTIFY_WITHIN)) as answer:
                return answer.headers.get(b"x-kubernetes-pf-prioritylevel-uid", b"").decode()
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            return ""

    def server(self) -> str:
        return self._current().url

    def is_answering(self) -> bool:
        return self.traffic.answered_at > self.traffic.failed_at

    def probe(self, timeout: float) -> None:
        """A request that is sent even while the cluster counts as down."""
        self._send_in_turn(_Request("GET", "/readyz"), timeout)

    def unavailable(self, error: OSError) -> ClusterUnavailable:
        address = self._endpoint.address if self._endpoint else "its address"
        return ClusterUnavailable(
            f"cluster {self.name} does not answer at {address} ({error}). "
            "Check that it is up and that the kubeconfig is current.",
            self.name,
        )

    def close(self) -> None:
        if self._endpoint:
            self._endpoint.close()

    def _in_served_namespaces(self, collection: str) -> list[str]:
        """With `--namespaces`, the collections that stand in for one of all namespaces."""
        if not (self.confinement and (target := parse_path(collection))) or target.namespace:
            return []
        group, _, version = target.api.rpartition("/")
        kind = self.discovery.find_plural(group, target.plural, version)
        return list(map(kind.collection, self.confinement.namespaces)) if kind.namespaced else []

    def _send(self, request: _Request, timeout: float | None) -> Answer:
        if timeout is None:
            timeout = min(_TIMEOUT, PASS_TIMEOUT.get(self.timeout))
        if self.confinement and (target := parse_path(request.path)):
            group = target.api.rpartition("/")[0]
            self.confinement.check(self.name, Place(target.namespace, group, target.plural))
        if not (tracing.spans and tracing.spans.is_sampled()):
            return self._send_unless_down(request, timeout)
        described = describe_request(self.name, request.method, request.path)
        with tracing.spans.request(*described) as traceparent:
            headers = f"{request.headers}traceparent: {traceparent}\r\n"
            return self._send_unless_down(request._replace(headers=headers), timeout)

    def _send_unless_down(self, request: _Request, timeout: float) -> Answer:
        if self.traffic.down:
            raise ClusterUnavailable(str(self.traffic.down), self.name)
        try:
            return self._send_in_turn(request, timeout)
        except ApiError as error:
            if error.code != 404:
                raise
            raise self._confirmed(error, request.path) from None

    def _confirmed(self, error: ApiError, path: str) -> ApiError | Misrouted:
        """Asks discovery what a 404 means, where the answer itself leaves that open."""
        target = parse_path(path)
        if not target or target.subresource.startswith("proxy"):  # that is the proxied app's 404
            return error
        if error.reason:
            # If a CRD lacks the subresource, the server says that the object itself is not found.
            if not target.subresource or self.discovery.serves(target):
                return error
        elif self.discovery.serves(target, age=0):
            return Misrouted(error)
        return ApiError(f"{error} It does not serve that.", 404, "NotServed", 0, self.name)

    def _send_in_turn(self, asked: _Request, timeout: float) -> Answer:
        traffic, path, request = self.traffic, asked.path, object()
        traffic.begun[request] = begun = time.monotonic()
        try:
            try:
                traffic.await_turn(path, begun + timeout)
            except TimeoutError as error:
                raise self.unavailable(error) from None
            traffic.sent[request] = now = time.monotonic()
            answer = self._authenticated(asked, begun + timeout - now)
        except ApiError as error:
            if not is_overload(error):
                traffic.answered_at = time.monotonic()
            elif request in traffic.sent:
                traffic.throttled(path, error)
            raise
        except ClusterUnavailable as error:
            if request in traffic.sent and not isinstance(error, WrongCluster):
                traffic.failed_at = time.monotonic()
            raise
        finally:
            del traffic.begun[request]
            traffic.sent.pop(request, None)
        traffic.answered_at = time.monotonic()
        return answer

    def _authenticated(self, request: _Request, timeout: float) -> Answer:
        endpoint = self._current()
        try:
            return self._attempt(endpoint, request, timeout)
        except ApiError as error:
            if error.code != 401 or (renewed := self._renew(endpoint)) is endpoint:
                raise
            return self._attempt(renewed, request, timeout)
        except ClusterUnavailable as error:
            if not isinstance(error, WrongCluster):
                endpoint.renew_at = 0  # the address or certificates may have changed on disk
            raise

    def _attempt(self, endpoint: Endpoint, request: _Request, timeout: float) -> Answer:
        method, path, headers, body, stream, most_bytes = request
        if self.gate and path not in _UNGATED:
            self.gate(endpoint.url)
        if endpoint.compress and not stream:
            headers += "Accept-Encoding: gzip\r\n"
        deadline = time.monotonic() + timeout
        target, redirects = path, 0
        while True:
            connection, code = None, "<error>"
            try:
                connection = endpoint.take()
                connection.start(method, target, headers, body, deadline)
                status, replied = connection.status, connection.headers
                code = str(status)
                if tracing.spans:
                    tracing.spans.note_status(status)
                if stream and status in (200, 101):
                    return Answer(connection, b"", status, replied)
                answer = connection.read_body(deadline, most_bytes)
            except AnswerTooLarge:
                assert connection
                connection.close()
                raise
            except OSError as error:
                if connection:
                    connection.close()
                    # A load balancer may drop an idle connection just as we use it again.
                    can_repeat = method == "GET" and not isinstance(error, TimeoutError)
                    if can_repeat and connection.was_dropped_while_idle():
                        endpoint.close()
                        continue
                if redirects:
                    cause = f"{endpoint.address} does not answer ({error})"
                    raise self._bad_redirect(method, path, cause) from None
                raise self.unavailable(error) from None
            finally:
                _REQUESTS.labels(code, endpoint.address, method, self.name).inc()
            endpoint.give_back(connection)
            if status < 300:
                return Answer(connection, answer, status, replied)
            if status in (401, 403) and endpoint.credentials_withheld:
                cause = f"{endpoint.address} is another host, which gets no credentials"
                raise self._bad_redirect(method, path, cause)
            if status not in _REDIRECTS or b"location" not in replied:
                retry_after = replied.get(b"retry-after", b"")
                raise api_error(self.name, method, path, answer, status, retry_after)
            try:
                _check_redirect(method, status, redirects := redirects + 1)
                endpoint, target = endpoint.redirect(target, replied[b"location"])
            except (OSError, ValueError) as error:
                raise self._bad_redirect(method, path, error) from None

    def _bad_redirect(self, method: str, path: str, cause: object) -> ClusterUnavailable:
        return ClusterUnavailable(
            f"cluster {self.name} redirects {method} {path.partition('?')[0]}, but {cause}. "
            "Put the API server's own address in the kubeconfig.",
            self.name,
        )

    def _current(self) -> Endpoint:
        endpoint = self._endpoint
        return endpoint if endpoint and time.time() < endpoint.renew_at else self._renew(endpoint)

    def _renew(self, stale: Endpoint | None) -> Endpoint:
        """Loads the credentials once for all the threads that found them stale."""
        with self._renewing:
            recent = time.monotonic() - self._loaded_at < _RENEW_AT_MOST_EVERY
            if self._endpoint and (self._endpoint is not stale or recent):
                return self._endpoint
            try:
                renewed = self._load_endpoint()
            except SetupError as error:
                raise ClusterUnavailable(str(error), self.name) from None
            self.close()
            self._endpoint, self._loaded_at = renewed, time.monotonic()
            return renewed


def _check_redirect(method: str, status: int, count: int) -> None:
    # Go's client would follow with a GET, and report success for a write that was never made.
    if method != "GET" and status not in (307, 308):
        raise ValueError(f"a write cannot follow a {status}")
    if count > _MOST_REDIRECTS:
        raise ValueError("the redirects do not end")
