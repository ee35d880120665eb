"""One token at one service: its settings, its shared rate limit, and what its answers mean."""

import os
import time
from collections.abc import Callable, Mapping
from functools import cache
from hashlib import sha256
from typing import Self, TypeVar

import httpx
import msgspec

from kubeshard.providers import NotFound, ProviderError, Session

T = TypeVar("T")

TIMEOUT = 10

_PASSING = (408, 429, 503)
_LONGEST_PAUSE = 3600


class Refused(ProviderError):
    status = 0


class _Message(msgspec.Struct):
    message: str = ""


class _Complaint(_Message):
    errors: list[_Message] = []


class Account:
    def __init__(
        self, session: Session, prefix: str, token: str, url: str, limits: Mapping[str, int]
    ) -> None:
        self._session = session
        self.token = token
        self.url = _variable(f"{prefix}_API_URL") or url
        self.user_agent = _variable(f"{prefix}_USER_AGENT") or "kubeshard"
        if not (token.isascii() and token.isprintable()):  # the HTTP library would quote it
            raise ProviderError(f"the token in the {prefix} variable has characters that none has")
        self._name = f"{prefix} {sha256(token.encode()).hexdigest()[:12]}"
        spans = {"MINUTE": 60, "5_MINUTES": 300, "HOUR": 3600}
        self._per: dict[float, int] = {
            spans[span]: _count(f"{prefix}_REQUESTS_PER_{span}", most)
            for span, most in limits.items()
        }

    @classmethod
    def from_environment(
        cls, session: Session, token_variable: str, url: str, limits: Mapping[str, int]
    ) -> Self | None:
        token, prefix = _variable(token_variable), token_variable.partition("_")[0]
        return cls(session, prefix, token, url, limits) if token else None

    def exchange(self, send: Callable[[], httpx.Response], shape: type[T]) -> T:
        """Sends once. Every failure is a `ProviderError`."""
        with self._session.request(self._name, self._per):
            try:
                answer = send()
            except httpx.TransportError as error:
                raise ProviderError(f"no answer ({type(error).__name__})", passing=True) from None
        if wait := _asked_to_wait(answer):
            self._session.pause(self._name, wait)
        if answer.status_code == 404:
            raise NotFound
        if not answer.is_success:
            message = f"HTTP {answer.status_code}: {_complaint(answer)}".replace(self.token, "...")
            refused = Refused(message, passing=answer.status_code in _PASSING, retry_after=wait)
            refused.status = answer.status_code
            raise refused
        try:
            return msgspec.json.decode(answer.content or b"{}", type=shape)
        except msgspec.DecodeError as error:
            raise ProviderError(f"unexpected answer: {error}") from None


@cache
def http_client() -> httpx.Client:
    """It neither retries nor follows redirects."""
    return httpx.Client(timeout=TIMEOUT, limits=httpx.Limits(max_connections=None))


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _count(name: str, default: int) -> int:
    if not (text := _variable(name) or str(default)).isdecimal() or int(text) < 1:
        raise ProviderError(f"{name} is not a positive whole number")
    return int(text)


def _asked_to_wait(answer: httpx.Response) -> float:
    headers = answer.headers
    if answer.status_code != 429 and headers.get("ratelimit-remaining") != "0":
        return 0
    after, reset = headers.get("retry-after", ""), headers.get("ratelimit-reset", "")
    until_reset = int(reset) - time.time() if reset.isdecimal() else 0
    return min(_LONGEST_PAUSE, max(1, int(after) if after.isdecimal() else until_reset))


def _complaint(answer: httpx.Response) -> str:
    try:
        body = msgspec.json.decode(answer.content, type=_Complaint)
    except msgspec.DecodeError:
        return answer.reason_phrase
    return body.message or "; ".join(each.message for each in body.errors) or answer.reason_phrase
