"""Cloudflare's DNS, through its SDK. That is large, so it is an extra and is imported on use."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import httpx
import msgspec

from kubeshard.providers import ARecord, ProviderError, Session, changes_for
from kubeshard_workers.providers.account import TIMEOUT, Account, http_client

T = TypeVar("T")

_AUTOMATIC_TTL = 1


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


def connect(session: Session) -> "Cloudflare | None":
    account = Account.from_environment(
        session, "CLOUDFLARE_TOKEN", "https://api.cloudflare.com/client/v4", {"5_MINUTES": 1200}
    )
    if account and not find_spec("cloudflare"):
        raise ProviderError("the workers lack its SDK: install kubeshard's cloudflare extra")
    return Cloudflare(account) if account else None


class Cloudflare:
    name = "cloudflare"

    def __init__(self, account: Account) -> None:
        self._account = account
        self._api = _records_api(account.url, account.token, account.user_agent)

    def ensure_dns_a_record_set(
        self, zone: str, record_name: str, ips: Sequence[str], ttl: int
    ) -> None:
        update, create, delete = changes_for(self._records(zone, record_name), ips, ttl)
        body = {"zone_id": zone, "type": "A", "name": record_name, "ttl": ttl or _AUTOMATIC_TTL}
        for record, ip in update:
            self._call(self._api.edit, object, record, content=ip, proxied=False, **body)
        for ip in create:
            self._call(self._api.create, object, content=ip, **body)
        for record in delete:
            self._call(self._api.delete, object, record, zone_id=zone)

    def record_name_and_zone_to_fqdn(self, zone: str, record_name: str) -> str:
        return record_name

    def _records(self, zone: str, name: str) -> Iterator[ARecord]:
        query = {"zone_id": zone, "type": "A", "per_page": 100, "extra_query": {"name": name}}
        for number in itertools.count(1):
            page = self._call(self._api.list, _Records, page=number, **query)
            for each in page.result:
                yield ARecord(each.id, each.content, each.ttl, usable=not each.proxied)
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
def _records_api(url: str, token: str, user_agent: str) -> Any:
    import cloudflare

    return cloudflare.Cloudflare(
        api_token=token,
        base_url=url,
        max_retries=0,
        timeout=TIMEOUT,
        default_headers={"User-Agent": user_agent},
        http_client=http_client(),
    ).dns.records.with_raw_response
