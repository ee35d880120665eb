"""Cloudflare's DNS. Its SDK is large, so it is an optional extra, imported on first use."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import httpx
import msgspec

from kubeshard.providers import ARecord, NotFound, ProviderError, Session, changes_for, fqdn_of
from kubeshard_workers.providers.account import TIMEOUT, Account, http_client

T = TypeVar("T")

_AUTOMATIC_TTL, _LONGEST_TTL = 1, 86400
_NOWHERE = "192.0.2.0"  # reserved for documentation, so it is never routed


class _Plan(msgspec.Struct):
    legacy_id: str | None = None


class _Zone(msgspec.Struct):
    name: str
    plan: _Plan = msgspec.field(default_factory=_Plan)

    def nearest_ttl(self, ttl: int) -> int:
        shortest = 30 if self.plan.legacy_id in (None, "enterprise") else 60
        return ttl if ttl <= _AUTOMATIC_TTL else min(max(ttl, shortest), _LONGEST_TTL)


class _OneZone(msgspec.Struct):
    result: _Zone


class _Record(msgspec.Struct):
    id: str
    content: str
    ttl: int = 0
    proxied: bool = False


class _Paging(msgspec.Struct):
    total_pages: int


class _Records(msgspec.Struct):
    result: list[_Record]
    result_info: _Paging


_zones: dict[str, _Zone] = {}
"""The zones by id. A zone's name never changes, so each worker asks for it only once."""


def connect(session: Session) -> "Cloudflare | None":
    account = Account.from_environment(
        session,
        "CLOUDFLARE_TOKEN",
        "https://api.cloudflare.com/client/v4",
        {"REQUESTS_PER_5_MINUTES": 1200},
    )
    if account and not find_spec("cloudflare"):
        raise ProviderError("the workers lack its SDK: install kubeshard's cloudflare extra")
    return Cloudflare(account) if account else None


class Cloudflare:
    name = "cloudflare"

    def __init__(self, account: Account) -> None:
        self._account = account
        self._sdk = _sdk(account.url, account.token, account.user_agent)

    def ensure_dns_a_record_set(
        self, zone: str, record_name: str, ips: Sequence[str], ttl: int
    ) -> None:
        name = self.record_name_and_zone_to_fqdn(zone, record_name)
        found, api = list(self._records(zone, name)), self._sdk.dns.records.with_raw_response
        # Cloudflare's proxy hides the nodes' addresses, and the existing records are the only sign
        # that the user wants it. So if any record is proxied, all are. When there is no address,
        # one placeholder record stays, so that the setting is not lost.
        if proxied := any(each.proxied for each in found):
            ips, ttl = ips or [_NOWHERE], 0  # a proxied record's TTL cannot be set
        ttl = self._zone(zone).nearest_ttl(ttl)
        records = (ARecord(r.id, r.content, r.ttl, usable=r.proxied == proxied) for r in found)
        update, create, delete = changes_for(records, ips, ttl)
        body = {"type": "A", "name": name, "ttl": ttl or _AUTOMATIC_TTL, "proxied": proxied}
        try:
            for record, ip in update:
                self._call(api.edit, object, record, zone_id=zone, content=ip, **body)
            for ip in create:
                self._call(api.create, object, zone_id=zone, content=ip, **body)
            for record in delete:
                self._call(api.delete, object, record, zone_id=zone)
        except NotFound:
            raise ProviderError("a record was deleted meanwhile", passing=True) from None

    def list_dns_a_records(self, zone: str, record_name: str) -> list[str]:
        name = self.record_name_and_zone_to_fqdn(zone, record_name)
        return [each.content for each in self._records(zone, name)]

    def record_name_and_zone_to_fqdn(self, zone: str, record_name: str) -> str:
        return fqdn_of(self._zone(zone).name, record_name)

    def _zone(self, zone: str) -> _Zone:
        if zone not in _zones:
            get = self._sdk.zones.with_raw_response.get
            _zones[zone] = self._call(get, _OneZone, zone_id=zone).result
        return _zones[zone]

    def _records(self, zone: str, name: str) -> Iterator[_Record]:
        api = self._sdk.dns.records.with_raw_response
        query = {"zone_id": zone, "type": "A", "per_page": 100, "extra_query": {"name": name}}
        for number in itertools.count(1):
            page = self._call(api.list, _Records, page=number, **query)
            yield from page.result
            if number >= page.result_info.total_pages:
                return

    def _call(self, method: Callable[..., Any], shape: type[T], *args: str, **fields: object) -> T:
        from cloudflare import APIConnectionError, APIStatusError

        def send() -> httpx.Response:
            try:
                answer: httpx.Response = method(*args, **fields).http_response
            except APIStatusError as error:
                answer = error.response
            except APIConnectionError as error:
                raise error.__cause__ or error from None
            return answer

        return self._account.exchange(send, shape)


@cache
def _sdk(url: str, token: str, user_agent: str) -> Any:
    import cloudflare

    client = cloudflare.Cloudflare(
        api_token=token,
        base_url=url,
        max_retries=0,
        timeout=TIMEOUT,
        default_headers={"User-Agent": user_agent},
        http_client=http_client(),
    )
    # The SDK reads these from CLOUDFLARE_EMAIL and CLOUDFLARE_API_KEY, and would use them instead
    # of the token.
    client.api_email = client.api_key = None
    return client
