"""The connection to Redis: runs scripts and commands, and says what their errors mean."""

import contextlib
import re
import threading
import time
from typing import Any, Self

import msgpack
import redis
from redis.exceptions import AuthenticationError, NoPermissionError, NoScriptError, OutOfMemoryError

from kubeshard.errors import Fenced, RedisFull, RedisUnavailable, ScriptError, SetupError
from kubeshard.store import keys
from kubeshard.store.rq_adapter.courier import Courier
from kubeshard.store.scripts import Bundle, Script, bundle
from kubeshard.store.url import connect, describe

_OPEN = Script("open", runs_when_full=True)
_CHECK_IDLE_AFTER = 1.5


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
        self._courier = Courier(self.client)
        self._primary: object = None
        self.fullness: RedisFull | None = None
        """Set while even small calls find Redis full."""
        self.has_sentinel = isinstance(self.client.connection_pool, redis.SentinelConnectionPool)

    @classmethod
    def as_found(cls, url: str) -> Self:
        """For commands such as `status`, which use the shard count that Redis already has."""
        store = cls(url, 0)
        store.shard_count = int(store.command("HGET", keys.META.name(), "shards") or 0)
        if not store.shard_count:
            raise SetupError(
                f"no producer or worker has used Redis at {store.address}: "
                "start one, or correct KUBESHARD_REDIS_URL"
            )
        return store

    def check(self, *, unused: bool = False) -> None:
        """Refuses a server that cannot keep the guarantees.

        Pass `unused` if you have just started this server yourself. Workers then need not wait
        for leases that an earlier server may have given out.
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
        self.run(_OPEN, unused=unused)

    def of(self, name: str) -> "Store":
        """The store for one cluster's partition. Scripts on partition keys must be run on that.

        `name` is the cluster, or a key, subqueue, view or watch of it.
        """
        return self

    def key(self, declared: keys.RedisKey, *parts: object) -> str:
        """The name of a Redis key, in this store's partition if it is a partition's key."""
        return declared.name(*parts)

    def run(self, script: Script, **args: object) -> Any:
        """The script finds the keyword arguments in `runtime.args`."""
        return self.run_with(script, args)[0]

    def run_with(
        self, script: Script, args: dict[str, object], *commands: tuple[str, ...]
    ) -> list[Any]:
        """Runs the script and then the commands in one transaction. Returns all their results."""
        # Redis's MessagePack reader knows no binary type.
        packed, lua = msgpack.packb(args, use_bin_type=False), bundle(script.module)
        try:
            try:
                replies = self._evaluate(lua, packed, commands)
                self.fullness = None
            except OutOfMemoryError:
                if not script.runs_when_full:
                    raise
                self.fullness = self._full()
                replies = self._evaluate(bundle(script.module, when_full=True), packed, (), "full")
        except redis.RedisError as error:
            raise self._translate(error, lua) from None
        replies[0], notices = replies[0]
        if notices:
            self._courier.add(notices)
        return replies

    def _evaluate(
        self, lua: Bundle, packed: bytes, commands: tuple[tuple[str, ...], ...], *flags: str
    ) -> list[Any]:
        arguments = (1, lua.area.value, packed, self.shard_count, *flags)
        try:
            return self._send([("EVALSHA", lua.digest, *arguments), *commands])
        except NoScriptError:
            return self._send([("EVAL", lua.source, *arguments), *commands])

    def command(self, *words: object) -> Any:
        try:
            return self._send([words])[0]
        except redis.RedisError as error:
            raise self._translate(error) from None

    def ask_sentinel(self) -> None:
        """Looks up the primary, so that connections to a former one are dropped.

        A primary that has been replaced goes on taking writes until it hears of that.
        """
        pool: Any = self.client.connection_pool
        with contextlib.suppress(redis.RedisError):
            self._primary = pool.get_master_address()

    def release_thread(self) -> None:
        """Closes this thread's connection now, as the thread's end would."""
        self._local.__dict__.pop("held", None)

    def _send(self, commands: list[tuple[object, ...]]) -> list[Any]:
        # This bypasses redis-py's command layer, which takes more CPU than most scripts do.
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

    def _translate(self, error: redis.RedisError, lua: Bundle | None = None) -> Exception:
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
        line = re.search(r"user_script:(\d+)", str(error))
        if lua and line and not re.search("ACL|NOPERM|permission", str(error)):
            cause = str(error).partition(" script: ")[0]
            return ScriptError(
                f"a Redis script has failed at {lua.place_of(int(line[1]))} ({cause}). "
                "This is a bug in kubeshard: "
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
