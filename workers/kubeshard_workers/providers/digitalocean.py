"""DigitalOcean's floating IPs and DNS. Its SDK has no calls for `/v2/floating_ips`."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from kubeshard.providers import (
    ARecord,
    AssignmentFailed,
    InProgress,
    NodeInUse,
    NotFound,
    Postponed,
    ProviderError,
    Session,
    changes_for,
)
from kubeshard_workers.providers.account import Account, Refused, http_client

T = TypeVar("T")

_SCHEME = "digitalocean://"
_ACTION_REMEMBERED = 3600


class _Droplet(msgspec.Struct):
    id: int


class _Address(msgspec.Struct):
    ip: str
    droplet: _Droplet | None = None


class _OneAddress(msgspec.Struct):
    floating_ip: _Address


class _Action(msgspec.Struct):
    id: int | None = None
    status: str = ""
    completed_at: str | None = None


class _OneAction(msgspec.Struct):
    action: _Action


class _Interface(msgspec.Struct):
    ip_address: str
    type: str


class _Networks(msgspec.Struct):
    v4: list[_Interface] = []


class _Machine(msgspec.Struct):
    networks: _Networks


class _OneMachine(msgspec.Struct):
    droplet: _Machine


class _Record(msgspec.Struct):
    id: int
    type: str
    name: str
    data: str | None = None
    ttl: int | None = None


class _Links(msgspec.Struct):
    pages: dict[str, str | None] | None = None


class _Records(msgspec.Struct):
    domain_records: list[_Record]
    links: _Links


def connect(session: Session) -> "DigitalOcean | None":
    account = Account.from_environment(
        session,
        "DIGITALOCEAN_ACCESS_TOKEN",
        "https://api.digitalocean.com/",
        {"MINUTE": 250, "HOUR": 5000},
    )
    return DigitalOcean(account, session.memory) if account else None


class DigitalOcean:
    name = "digitalocean"

    def __init__(self, account: Account, pending: dict[str, str]) -> None:
        self._account = account
        self._pending = pending
        """By IP: an action's id, and until when it is remembered."""

    def ip_to_provider_id(self, ip: str) -> str:
        if self._is_moving(ip):
            raise InProgress
        return self._holder(ip)

    def assign_ip(self, ip: str, provider_id: str) -> None:
        body = {"type": "assign", "droplet_id": _droplet_of(provider_id)}
        if self._is_moving(ip):
            raise Postponed(1)
        try:
            action = self._call("POST", ("floating_ips", ip, "actions"), _OneAction, body).action
        except Refused as refusal:
            if refusal.status != 422:
                raise
            with contextlib.suppress(NotFound, Postponed):
                if self._holder(ip) == provider_id:
                    return
                if self.node_to_ip(provider_id):
                    raise NodeInUse from None
            raise
        if action.status == "errored":
            raise AssignmentFailed(f"action {action.id} errored")
        if action.id and not action.completed_at:
            self._pending[ip] = f"{action.id} {time.time() + _ACTION_REMEMBERED}"
            raise InProgress

    def node_to_ip(self, provider_id: str) -> str:
        droplet = self._call("GET", ("droplets", _droplet_of(provider_id)), _OneMachine).droplet
        public = [each.ip_address for each in droplet.networks.v4 if each.type == "public"]
        for ip in reversed(public) if len(public) > 1 else ():
            with contextlib.suppress(NotFound):
                if self._holder(ip) == provider_id:
                    return ip
        return ""

    def create_ip(self, region: str) -> str:
        return self._call("POST", ("floating_ips",), _OneAddress, {"region": region}).floating_ip.ip

    def ensure_dns_a_record_set(
        self, zone: str, record_name: str, ips: Sequence[str], ttl: int
    ) -> None:
        path = ("domains", zone, "records")
        body = {"type": "A", "name": record_name} | ({"ttl": ttl} if ttl else {})
        update, create, delete = changes_for(self._records(zone, record_name), ips, ttl)
        for record, ip in update:
            self._call("PUT", (*path, record), object, body | {"data": ip})
        for ip in create:
            self._call("POST", path, object, body | {"data": ip})
        for record in delete:
            self._call("DELETE", (*path, record), object)

    def record_name_and_zone_to_fqdn(self, zone: str, record_name: str) -> str:
        return f"{record_name}.{zone}"

    def _records(self, zone: str, name: str) -> Iterator[ARecord]:
        # The filter wants a full name. Where that is in doubt, a miss would duplicate records.
        plain = name != "@" and not f".{name}".rstrip(".").endswith(f".{zone}")
        narrowing = {"type": "A"} | ({"name": f"{name}.{zone}"} if plain else {})
        for number in itertools.count(1):
            query = {"page": number, "per_page": 200, **narrowing}
            page = self._call("GET", ("domains", zone, "records"), _Records, query=query)
            for each in page.domain_records:
                if (each.type, each.name) == ("A", name):
                    yield ARecord(str(each.id), each.data or "", each.ttl or 0)
            if not (page.domain_records and (page.links.pages or {}).get("next")):
                return

    def _holder(self, ip: str) -> str:
        droplet = self._call("GET", ("floating_ips", ip), _OneAddress).floating_ip.droplet
        return f"{_SCHEME}{droplet.id}" if droplet else ""

    def _is_moving(self, ip: str) -> bool:
        action, _, until = self._pending.get(ip, " 0").partition(" ")
        status = ""
        if float(until) > time.time():
            with contextlib.suppress(NotFound):
                path = ("floating_ips", ip, "actions", action)
                status = self._call("GET", path, _OneAction).action.status
        if status == "in-progress":
            return True
        self._pending.pop(ip, None)
        if status == "errored":
            raise AssignmentFailed(f"action {action} errored")
        return False

    def _call(
        self,
        method: str,
        path: Sequence[object],
        shape: type[T],
        body: object = None,
        query: Any = None,
    ) -> T:
        account = self._account
        url = "/".join([account.url.rstrip("/"), "v2", *(quote(str(each), "") for each in path)])
        headers = {"Authorization": f"Bearer {account.token}", "User-Agent": account.user_agent}
        return account.exchange(
            lambda: http_client().request(method, url, params=query, json=body, headers=headers),
            shape,
        )


def _droplet_of(provider_id: str) -> int:
    number = provider_id.removeprefix(_SCHEME)
    if number == provider_id or not (number.isascii() and number.isdecimal()):
        raise ProviderError(f"{provider_id!r} is not {_SCHEME} and a droplet's number")
    return int(number)
