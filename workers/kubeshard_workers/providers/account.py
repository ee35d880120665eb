"""An account at a provider: its settings, its shared rate limits, and its HTTP errors."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from hashlib import sha256
from typing import Self, TypeVar

import httpx
import msgspec

from kubeshard.providers import NotFound, ProviderError, Session

T = TypeVar("T")

TIMEOUT = 10

_SPANS = {"MINUTE": 60, "5_MINUTES": 300, "HOUR": 3600}
_PAUSE_AFTER_429, _PAUSE_WHEN_USED_UP = 3600, 60  # the longest pauses, in seconds
_USED_UP = re.compile(r";r=0;t=(\d+)")  # in Cloudflare's `Ratelimit` header
_making_client = threading.Lock()


class Refused(ProviderError):
    status = 0


class _Complaint(msgspec.Struct):
    """The body of an error response.

    DigitalOcean sends a message. Cloudflare sends a list of errors, each with a chain of causes.
    """

    message: str = ""
    errors: list["_Complaint"] = []
    error_chain: list["_Complaint"] = []

    def __str__(self) -> str:
        causes = "; ".join(map(str, self.errors + self.error_chain))
        return ": ".join(filter(None, [self.message, causes]))


class Account:
    def __init__(
        self, session: Session, prefix: str, token: str, url: str, limits: Mapping[str, int]
    ) -> None:
        """`limits` maps each rate-limit variable, such as `REQUESTS_PER_HOUR`, to its default."""
        self._session = session
        self.token = token
        self.url = _variable(f"{prefix}_API_URL") or url
        self.user_agent = _variable(f"{prefix}_USER_AGENT") or "kubeshard"
        # Refuse a malformed token here, because the HTTP library's error would quote it.
        if not (token.isascii() and token.isprintable()):
            raise ProviderError(f"the token in the {prefix} variable has characters that none has")
        self._name = f"{prefix} {sha256(token.encode()).hexdigest()[:12]}"
        self._per: dict[str, dict[float, int]] = {}
        for variable, most in limits.items():
            counted, _, span = variable.partition("_PER_")
            self._per.setdefault(counted, {})[_SPANS[span]] = _count(f"{prefix}_{variable}", most)

    @classmethod
    def from_environment(
        cls, session: Session, token_variable: str, url: str, limits: Mapping[str, int]
    ) -> Self | None:
        token, prefix = _variable(token_variable), token_variable.partition("_")[0]
        return cls(session, prefix, token, url, limits) if token else None

    def exchange(
        self, send: Callable[[], httpx.Response], shape: type[T], *, is_purchase: bool = False
    ) -> T:
        """Sends one request within the rate limits, with no retry. Failures are `ProviderError`."""
        purchases = f"{self._name} purchases"
        with ExitStack() as limits:
            if is_purchase:
                limits.enter_context(self._session.request(purchases, self._per["PURCHASES"]))
            limits.enter_context(self._session.request(self._name, self._per["REQUESTS"]))
            try:
                answer = send()
            except httpx.RequestError as error:
                unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                message = f"no answer ({type(error).__name__})"
                raise ProviderError(message, passing=True, maybe_done=not unsent) from None
        if wait := _asked_to_wait(answer):
            # Purchases have a limit of their own, and reaching it must not hold up failovers.
            self._session.pause(purchases if is_purchase else self._name, wait)
        if not answer.is_success:
            raise self._refusal(answer, wait)
        try:
            return msgspec.json.decode(answer.content or b"{}", type=shape)
        except msgspec.DecodeError as error:
            raise ProviderError(f"unexpected answer: {error}", passing=True) from None

    def _refusal(self, answer: httpx.Response, wait: float) -> ProviderError:
        status, complaint = answer.status_code, ""
        with suppress(msgspec.DecodeError):
            complaint = str(msgspec.json.decode(answer.content, type=_Complaint))
        if status == 404 and complaint:  # a 404 without the vendor's error body is a proxy's
            return NotFound()
        broke_off = status == 408 or status >= 500
        refused = Refused(
            f"HTTP {status}: {complaint or answer.reason_phrase}".replace(self.token, "..."),
            passing=broke_off or status in (404, 409, 429),
            retry_after=wait,
            maybe_done=broke_off,
        )
        refused.status = status
        return refused


def http_client() -> httpx.Client:
    """The shared HTTP client. It neither retries nor follows redirects."""
    # Loading the trusted certificates is slow, and at a start all threads would do it at once.
    with _making_client:
        return _http_client()


@cache
def _http_client() -> httpx.Client:
    return httpx.Client(timeout=TIMEOUT, limits=httpx.Limits(max_connections=None))


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _count(name: str, default: int) -> int:
    if not (text := _variable(name) or str(default)).isdecimal() or int(text) < 1:
        raise ProviderError(f"{name} is not a positive whole number")
    return int(text)


def _asked_to_wait(answer: httpx.Response) -> float:
    headers, refused = answer.headers, answer.status_code == 429
    used_up = _USED_UP.search(headers.get("ratelimit", ""))
    if not (refused or used_up or headers.get("ratelimit-remaining") == "0"):
        return 0
    after = headers.get("retry-after", used_up[1] if used_up else "")
    seconds = int(after) if after.isdecimal() else _until_reset(headers)
    return min(_PAUSE_AFTER_429 if refused else _PAUSE_WHEN_USED_UP, max(1, seconds))


def _until_reset(headers: httpx.Headers) -> float:
    """Seconds until the rate limit resets, by the provider's clock, since ours may differ."""
    try:
        return int(headers["ratelimit-reset"]) - parsedate_to_datetime(headers["date"]).timestamp()
    except (KeyError, ValueError):
        return 0
