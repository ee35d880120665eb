"""DigitalOcean's DNS and floating IPs, which it now calls reserved IPs."""

import contextlib
import itertools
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
    fqdn_of,
)
from kubeshard_workers.providers.account import Account, Refused, http_client

T = TypeVar("T")

_SCHEME = "digitalocean://"
_ACTION_REMEMBERED = 3600
_MOST_READS = 4
_SHORTEST_TTL = 30


class _Droplet(msgspec.Struct):
    id: int


class _Address(msgspec.Struct):
    ip: str
    droplet: _Droplet | None = None

    @property
    def holder(self) -> str:
        return f"{_SCHEME}{self.droplet.id}" if self.droplet else ""


class _OneAddress(msgspec.Struct):
    reserved_ip: _Address


class _Region(msgspec.Struct):
    slug: str


class _ListedAddress(_Address, kw_only=True):
    region: _Region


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


class _Page(msgspec.Struct):
    links: _Links


class _Records(_Page):
    domain_records: list[_Record]


class _Addresses(_Page):
    reserved_ips: list[_ListedAddress]


P = TypeVar("P", bound=_Page)


def connect(session: Session) -> "DigitalOcean | None":
    account = Account.from_environment(
        session,
        "DIGITALOCEAN_ACCESS_TOKEN",
        "https://api.digitalocean.com/",
        {"REQUESTS_PER_MINUTE": 250, "REQUESTS_PER_HOUR": 5000, "PURCHASES_PER_MINUTE": 12},
    )
    return DigitalOcean(account, session) if account else None


class DigitalOcean:
    name = "digitalocean"

    def __init__(self, account: Account, session: Session) -> None:
        self._account = account
        self._now = session.now
        self._pending = session.memory
        """For each IP that is being assigned: the action's id, and the time to stop polling it."""

    def ip_to_provider_id(self, ip: str) -> str:
        if self._is_moving(ip):
            raise InProgress
        return self._holder(ip)

    def assign_ip(self, ip: str, provider_id: str) -> None:
        body = {"type": "assign", "droplet_id": _droplet_of(provider_id)}
        if self._is_moving(ip):
            raise Postponed(1)
        try:
            action = self._call("POST", ("reserved_ips", ip, "actions"), _OneAction, body).action
        except Refused as refusal:
            if refusal.status != 422:
                raise
            # The address or the droplet is locked for a few seconds by another action.
            if "pending event" in str(refusal):
                raise ProviderError(str(refusal), passing=True) from None
            with contextlib.suppress(NotFound, Postponed):
                if self._holder(ip) == provider_id:
                    return
                if self.node_to_ip(provider_id):
                    raise NodeInUse from None
            raise
        if action.status == "errored":
            raise AssignmentFailed(f"action {action.id} errored", passing=True)
        if action.id and not action.completed_at:
            self._pending[ip] = f"{action.id} {self._now() + _ACTION_REMEMBERED}"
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
        body = {"region": region}
        return self._call("POST", ("reserved_ips",), _OneAddress, body).reserved_ip.ip

    def list_ips(self, region: str) -> dict[str, str]:
        return {
            each.ip: each.holder
            for page in self._pages(("reserved_ips",), _Addresses, {})
            for each in page.reserved_ips
            if each.region.slug == region.lower()
        }

    def ensure_dns_a_record_set(
        self, zone: str, record_name: str, ips: Sequence[str], ttl: int
    ) -> None:
        (domain, name), ttl = _as_stored(zone, record_name), ttl and max(ttl, _SHORTEST_TTL)
        path = ("domains", domain, "records")
        body = {"type": "A", "name": name} | ({"ttl": ttl} if ttl else {})
        update, create, delete = changes_for(self._records(domain, name), ips, ttl)
        try:
            for record, ip in update:
                self._call("PUT", (*path, record), object, body | {"data": ip})
            for ip in create:
                self._call("POST", path, object, body | {"data": ip})
            for record in delete:
                self._call("DELETE", (*path, record), object)
        except NotFound:
            raise ProviderError("a record was deleted meanwhile", passing=True) from None

    def list_dns_a_records(self, zone: str, record_name: str) -> list[str]:
        return [record.ip for record in self._records(*_as_stored(zone, record_name))]

    def record_name_and_zone_to_fqdn(self, zone: str, record_name: str) -> str:
        return fqdn_of(zone, record_name)

    def _records(self, domain: str, name: str) -> list[ARecord]:
        # The filter wants a full name. How it takes the domain's own is not documented.
        narrowing = {"type": "A"} | ({} if name == "@" else {"name": f"{name}.{domain}"})
        earlier = None
        for _ in range(_MOST_READS):
            pages = list(self._pages(("domains", domain, "records"), _Records, narrowing))
            found = [each for page in pages for each in page.domain_records]
            # Pages go by position. If another name's record is deleted between two of them, one of
            # ours can slip through. So a whole zone is read until two reads agree.
            if name != "@" or len(pages) == 1 or found == earlier:
                return [
                    ARecord(str(each.id), each.data or "", each.ttl or 0)
                    for each in found
                    if (each.type, each.name.lower()) == ("A", name)
                ]
            earlier = found
        raise ProviderError("the zone's records keep changing while they are read", passing=True)

    def _pages(self, path: Sequence[str], shape: type[P], query: dict[str, str]) -> Iterator[P]:
        for number in itertools.count(1):
            page = self._call("GET", path, shape, query={"page": number, "per_page": 200, **query})
            yield page
            if not (page.links.pages or {}).get("next"):
                return

    def _holder(self, ip: str) -> str:
        return self._call("GET", ("reserved_ips", ip), _OneAddress).reserved_ip.holder

    def _is_moving(self, ip: str) -> bool:
        action, _, until = self._pending.get(ip, " 0").partition(" ")
        status = ""
        if float(until) > self._now():
            with contextlib.suppress(NotFound):
                path = ("reserved_ips", ip, "actions", action)
                status = self._call("GET", path, _OneAction).action.status
        if status == "in-progress":
            return True
        self._pending.pop(ip, None)
        if status == "errored":
            raise AssignmentFailed(f"action {action} errored", passing=True)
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
            is_purchase=(method, *path) == ("POST", "reserved_ips"),
        )


def _as_stored(zone: str, record_name: str) -> tuple[str, str]:
    """The domain, and the name relative to it."""
    domain, name = fqdn_of(zone, "@"), fqdn_of(zone, record_name)
    return domain, "@" if name == domain else name.removesuffix(f".{domain}")


def _droplet_of(provider_id: str) -> int:
    number = provider_id.removeprefix(_SCHEME)
    if number == provider_id or not (number.isascii() and number.isdecimal()):
        raise ProviderError(f"{provider_id!r} is not {_SCHEME} and a droplet's number")
    return int(number)
