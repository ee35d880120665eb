"""Which proxy leads to a server. The variables are read as Go reads them, and so as kubectl does.

Python's own `urllib` differs: it prefers the lower-case names, and knows fewer forms of NO_PROXY.
"""

import contextlib
import os
import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_WITH_PORT = re.compile(r"\[(.*)\]:(\d*)|([^:]*):(\d*)")


def host_and_port(url: SplitResult) -> tuple[str, int]:
    return _in_ascii(str(url.hostname)), url.port or _PORTS[url.scheme]


def proxy_for(server: SplitResult, proxy_url: str) -> SplitResult | None:
    """The kubeconfig's `proxy-url`, or else the environment's choice. Raises ValueError."""
    if not (address := proxy_url or _from_environment(server)):
        return None
    try:
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        is_valid = proxy.hostname and proxy.port != 0
    except ValueError:  # its message can quote part of a password
        is_valid = False
    if not is_valid:
        raise ValueError("its proxy's address is not a valid URL")
    if proxy.scheme not in _PORTS:
        raise ValueError(f"its proxy speaks {proxy.scheme}, and not one of {', '.join(_PORTS)}")
    return proxy


def _from_environment(server: SplitResult) -> str:
    host, port = host_and_port(server)
    ip = _as_ip(host)
    if host == "localhost" or (ip and ip.is_loopback):
        return ""
    entries = (entry.strip() for entry in _variable("NO_PROXY").lower().split(","))
    if any(_matches(entry, host, port) for entry in entries):
        return ""
    return _variable(f"{server.scheme.upper()}_PROXY")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _matches(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the server. One that is malformed covers nothing."""
    if entry == "*":
        return True
    if with_port := _WITH_PORT.fullmatch(entry):
        entry, only_port = with_port[1] or with_port[3] or "", with_port[2] or with_port[4]
        if only_port and only_port != str(port):
            return False
    if ip := _as_ip(host):
        with contextlib.suppress(ValueError):
            return ip in ip_network(entry, strict=False) if "/" in entry else ip == _as_ip(entry)
        return False
    if entry.startswith((".", "*.")):  # only the names below that domain
        return host.endswith(f".{_in_ascii(entry.partition('.')[2])}")
    return bool(entry) and f".{host}".endswith(f".{_in_ascii(entry)}")


def _as_ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        ip = ip_address(text)
    except ValueError:
        return None
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip


def _in_ascii(name: str) -> str:
    with contextlib.suppress(UnicodeError):  # connecting to such a name will report it
        return name.encode("idna").decode()
    return name
