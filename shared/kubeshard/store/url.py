"""Redis clients from a URL. No message here repeats the URL, which may hold a password."""

import re
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from kubeshard.errors import SetupError

TIMEOUT = 4  # under a lease, so that a dead connection is replaced before the lease runs out
_SENTINEL_PORT = 26379
_FORMS = (
    "redis://host:6379/0, rediss://host, unix:///path/redis.sock "
    "or redis+sentinel://host:26379,other:26379/service/0"
)


def connect(url: str) -> redis.Redis:
    """A client with a pool of its own. Nothing is contacted yet."""
    options: dict[str, Any] = {
        "protocol": 2,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "retry": Retry(NoBackoff(), 0),  # a script that is sent twice runs twice
    }
    try:
        if "+sentinel://" in url:
            client = _through_sentinel(url, options)
        else:
            client = redis.Redis(connection_pool=redis.ConnectionPool(**options | _parse(url)))
        pool = client.connection_pool
        pool.max_connections = 2**31  # `Node` has it make connections that it never gets back
        pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
    except (ValueError, TypeError, redis.RedisError):
        raise SetupError(
            f"the Redis URL is not valid: set KUBESHARD_REDIS_URL to one like {_FORMS}, "
            "with any password percent-encoded"
        ) from None
    return client


def describe(url: str) -> str:
    """The URL without its login and options."""
    return re.sub(r"://.*@", "://", url).partition("?")[0]


def _parse(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    # The library would quietly use localhost, or database 0, instead.
    valid = parts.path if parts.scheme == "unix" else parts.hostname
    if not valid or (parts.scheme != "unix" and not re.fullmatch(r"/?\d*", parts.path)):
        raise ValueError
    return dict(parse_url(url))  # type: ignore[no-untyped-call]


def _through_sentinel(url: str, options: dict[str, Any]) -> redis.Redis:
    parts = re.fullmatch(r"(rediss?)\+sentinel://(.*@)?([^/]+)/([^/?]+)(.*)", url)
    if not parts:
        raise ValueError
    scheme, login, hosts, service, rest = parts.groups("")
    primary = _parse(f"{scheme}://{login}primary{rest}")
    del primary["host"]
    primary["ssl"] = primary.pop("connection_class", None) is not None
    password = primary.pop("sentinel_password", None)
    tls = {name: value for name, value in primary.items() if name.startswith("ssl")}
    sentinels = [_parse(f"redis://{host}") for host in hosts.split(",")]
    client: redis.Redis = redis.Sentinel(
        [(each["host"], each.get("port", _SENTINEL_PORT)) for each in sentinels],
        sentinel_kwargs={**options, **tls, "password": password},
    ).master_for(service, **options | primary)
    return client
