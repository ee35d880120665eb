"""Runs the Lua scripts, and checks at start that the server is fit for them."""

import contextlib
import re
import threading
import time
from functools import cache, lru_cache
from hashlib import sha1
from importlib.resources import files
from typing import Any, Self

import msgpack
import redis
from redis.exceptions import AuthenticationError, NoPermissionError, NoScriptError, OutOfMemoryError

from kubeshard.errors import Fenced, RedisFull, RedisUnavailable, ScriptError, SetupError
from kubeshard.store.url import connect, describe

PREFIX = "kubeshard:1:"
"""Holds the format's version: data in another format is never read."""

LEASE = 5.0
"""Seconds that a key or a watch stays with a process that has stopped renewing it."""

EXPIRY = 300
"""Seconds after which a write that the cache never shows stops holding its key."""

_CHECK_IDLE_AFTER = 1.5

# These free memory, keep leases alive or only report, and none can add much.
_RUN_WHEN_FULL = {
    *("open_store", "open_watch", "begin_listing", "shrink", "sweep", "release"),
    *("share_watches", "exchange", "report_problems", "hold_names", "compare_identities"),
    *("overview", "backlog", "explain", "view_state"),
}


@cache
def _script(name: str, when_full: bool = False) -> tuple[str, str]:
    """A script's source, after the libraries that its first line lists, and its digest."""
    folder = files(__package__) / "lua"
    body = (folder / f"{name}.lua").read_text()
    uses = body.partition("\n")[0].removeprefix("-- uses:").split()
    libraries = "".join((folder / "lib" / f"{each}.lua").read_text() for each in uses)
    constants = f"local P, LEASE, EXPIRY = '{PREFIX}', {LEASE * 1000:.0f}, {EXPIRY * 1000}"
    # With the shebang, a replica or a full server refuses the script before its first write.
    flags, full = (" flags=allow-oom", "true") if when_full else ("", "false")
    source = f"#!lua{flags}\n{constants} local FULL = {full}\n{libraries}{body}"
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


@lru_cache(maxsize=1)
def _rq_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(second))


class _HeldConnection:
    """One thread's connection. It is closed when the thread ends."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._connection: Any = None
        self._used_at = 0.0

    def take(self, primary: object) -> Any:
        held, now = self._connection, time.monotonic()
        if deposed := primary and held and (held.host, held.port) != primary:
            held.disconnect()
        if deposed or now - self._used_at > _CHECK_IDLE_AFTER:
            if self._connection:
                self._pool.release(self._connection)
            self._connection = None
            self._connection = self._pool.get_connection()  # it replaces one that was closed
        self._used_at = now
        return self._connection

    def __del__(self) -> None:
        if self._connection:
            self._connection.disconnect()
            self._pool.release(self._connection)


class Store:
    """Safe to share between threads: each has its own connection."""

    def __init__(self, url: str, shard_count: int) -> None:
        self.client = connect(url)
        self.url = url
        self.address = describe(url)
        self.shard_count = shard_count
        self._local = threading.local()
        self._primary: object = None
        self.fullness: RedisFull | None = None
        """Set while even small calls find Redis full."""
        self.has_sentinel = isinstance(self.client.connection_pool, redis.SentinelConnectionPool)

    @classmethod
    def as_found(cls, url: str) -> Self:
        """For commands that only look: it takes whatever shard count is stored."""
        store = cls(url, 0)
        store.shard_count = int(store.command("HGET", f"{PREFIX}meta", "shards") or 0)
        if not store.shard_count:
            raise SetupError(
                f"no producer or worker has used Redis at {store.address}: "
                "start one, or correct KUBESHARD_REDIS_URL"
            )
        return store

    def check(self, *, unused: bool = False) -> None:
        """Refuses a server that cannot keep the guarantees.

        `unused` is for whoever has just started a private server: no lease can be out.
        """
        where = f"Redis at {self.address}"
        try:
            info: Any = self.client.info()
        except (AuthenticationError, NoPermissionError) as error:
            raise SetupError(
                f"{where} refuses the login ({error}): put a user and password "
                "that may run INFO and scripts into KUBESHARD_REDIS_URL"
            ) from None
        except redis.RedisError as error:
            if "DB index" in str(error) or "cluster mode" in str(error):
                raise SetupError(
                    f"{where} has no such database ({error}): use database 0 of a single primary"
                ) from None
            raise self._unavailable(error) from None
        if info.get("cluster_enabled"):
            raise SetupError(f"{where} is a Redis Cluster: use a single primary, or Sentinel")
        if info.get("redis_mode", info.get("server_mode")) == "sentinel":
            raise SetupError(f"{where} is a Sentinel: use redis+sentinel://host:port/service")
        if int(str(info["redis_version"]).partition(".")[0]) < 7:
            raise SetupError(f"{where} is version {info['redis_version']}: use 7 or later")
        # The volatile policies drop only keys that expire, and nothing that matters here does.
        if (policy := info["maxmemory_policy"]).startswith("allkeys"):
            raise SetupError(
                f"{where} has maxmemory-policy {policy}, which can drop queued work: "
                "set it to noeviction"
            )
        self.run("open_store", unused=unused)

    def run(self, script: str, **args: object) -> Any:
        return self.run_with(script, args)[0]

    def run_with(self, script: str, args: dict[str, object], *also: tuple[str, ...]) -> list[Any]:
        """Runs the script, and in the same transaction the commands in `also`."""
        # Redis's MessagePack reader knows no binary type.
        packed = msgpack.packb(args, use_bin_type=False)
        arguments = (0, packed, self.shard_count, _rq_time(int(time.time())))
        try:
            try:
                replies = self._evaluate(*_script(script), arguments, also)
            except OutOfMemoryError:
                if script not in _RUN_WHEN_FULL:
                    raise
                self.fullness = self._full()
                return self._evaluate(*_script(script, True), arguments, also)
        except redis.RedisError as error:
            raise self._translate(error, script) from None
        self.fullness = None
        return replies

    def _evaluate(
        self,
        source: str,
        digest: str,
        arguments: tuple[object, ...],
        also: tuple[tuple[str, ...], ...],
    ) -> list[Any]:
        try:
            return self._send([("EVALSHA", digest, *arguments), *also])
        except NoScriptError:
            return self._send([("EVAL", source, *arguments), *also])

    def command(self, *words: object) -> Any:
        try:
            return self._send([words])[0]
        except redis.RedisError as error:
            raise self._translate(error) from None

    def ask_sentinel(self) -> None:
        """A deposed primary takes writes until it hears of that, so its clients must leave it."""
        pool: Any = self.client.connection_pool
        with contextlib.suppress(redis.RedisError):
            self._primary = pool.get_master_address()

    def release_thread(self) -> None:
        """Closes this thread's connection now, as the thread's end would."""
        self._local.__dict__.pop("held", None)

    def _send(self, commands: list[tuple[object, ...]]) -> list[Any]:
        # Below redis-py's command layer, which costs more than most of these scripts do.
        if (held := getattr(self._local, "held", None)) is None:
            held = self._local.held = _HeldConnection(self.client.connection_pool)
        connection = held.take(self._primary)
        if len(commands) == 1:
            connection.send_command(*commands[0])
            return [connection.read_response()]
        transaction = [("MULTI",), *commands, ("EXEC",)]
        connection.send_packed_command(connection.pack_commands(transaction))
        replies: list[Any] = [connection.read_response() for _ in transaction][-1]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def _translate(self, error: redis.RedisError, script: str = "") -> Exception:
        code, _, detail = str(error).partition(" ")
        if code == "FENCED":
            return Fenced("the lease has run out, or Redis has lost it")
        if code == "SHARDS":
            return SetupError(
                f"Redis at {self.address} holds {detail.split()[0]} shards, not "
                f"{self.shard_count}: set KUBESHARD_SHARD_COUNT to match, or stop every "
                "producer and worker, run FLUSHDB and start them with the new count"
            )
        self.release_thread()  # the next call looks for the primary afresh
        if isinstance(error, OutOfMemoryError):
            return self._full()
        # Redis says where a script has failed. A refusal by its ACLs is the operator's to mend.
        if "user_script:" in str(error) and not re.search("ACL|NOPERM|permission", str(error)):
            return ScriptError(
                f"the Redis script {script} has failed ({error}). This is a bug in kubeshard: "
                "please report it. FLUSHDB is safe, and helps if stored data is the cause."
            )
        return self._unavailable(error)

    def _full(self) -> RedisFull:
        return RedisFull(
            f"Redis at {self.address} is out of memory. Raise its maxmemory, or delete what "
            "`kubeshard status` shows to take the space."
        )

    def _unavailable(self, error: redis.RedisError) -> RedisUnavailable:
        return RedisUnavailable(
            f"Redis at {self.address} is unavailable ({str(error).rstrip('.')}). "
            "Check that it is up, writable and has memory to spare."
        )
