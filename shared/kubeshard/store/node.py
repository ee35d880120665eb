"""One Redis server, and the few connections to it that all of a process's threads share."""

import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import redis
from redis.exceptions import ReadOnlyError

from kubeshard.store.url import TIMEOUT

Command = tuple[object, ...]
Address = tuple[str, int]

RUN_ID = object()
"""As the last word of the first command, it stands for the `run_id` of the server that gets it."""

_MOST_CONNECTIONS = 8
_CHECK_IDLE_AFTER = 1.5


class ServerInfo(NamedTuple):
    run_id: str
    """It is new at each start of a server. A restart or a failover also ends every connection, so
    reading it once for each connection is enough to notice those."""
    is_cluster: bool


def parse_info(reply: bytes) -> dict[str, str]:
    """The fields of `INFO`. Redis's `redis_mode` gets Valkey's name for it, `server_mode`."""
    facts = dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)
    return {"server_mode": facts.get("redis_mode", ""), **facts}


class _Open:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        try:
            connection.connect()
            connection.send_command("INFO", "server")
            facts = parse_info(connection.read_response())
        except BaseException:
            connection.disconnect()
            raise
        self.info = ServerInfo(facts.get("run_id", ""), facts["server_mode"] == "cluster")
        self.used_at = time.monotonic()

    def is_closed(self) -> bool:
        try:
            return bool(self.connection.can_read())
        except redis.RedisError:
            return True


class Node:
    """It bypasses redis-py's pools and commands, which take more CPU than most scripts do."""

    def __init__(self, new_connection: Callable[[], Any]) -> None:
        self._new_connection = new_connection
        self._idle: list[_Open] = []
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(_MOST_CONNECTIONS):
            self._turns.put(None)
        self.info: ServerInfo | None = None
        """As of the latest connection."""
        self.primary: Address | None = None
        """Where Sentinel last said the primary is. Connections to any other server are dropped."""

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Several commands run as one transaction."""
        try:
            self._turns.get(timeout=TIMEOUT)
        except Empty:
            raise redis.TimeoutError("no earlier call has been answered") from None
        try:
            return self._send(self._take(), commands)
        finally:
            self._turns.put(None)

    def close(self) -> None:
        """Closes the idle connections. Later calls open new ones."""
        idle, self._idle = self._idle, []
        for each in idle:
            each.connection.disconnect()

    def _take(self) -> _Open:
        while True:
            try:
                taken = self._idle.pop()
            except IndexError:
                break
            connection = taken.connection
            is_deposed = self.primary and (connection.host, connection.port) != self.primary
            is_old = time.monotonic() - taken.used_at > _CHECK_IDLE_AFTER
            if not (is_deposed or (is_old and taken.is_closed())):
                return taken
            connection.disconnect()
        taken = _Open(self._new_connection())
        if self.info and self.info.is_cluster != taken.info.is_cluster:
            # The two keep a cluster in different partitions, so a key could get two leases.
            taken.connection.disconnect()
            raise redis.ConnectionError("its cluster mode has changed, so restart this process")
        self.info = taken.info
        return taken

    def _send(self, taken: _Open, commands: Sequence[Command]) -> list[Any]:
        connection, first = taken.connection, commands[0]
        if first[-1] is RUN_ID:
            first = (*first[:-1], taken.info.run_id)
        try:
            if len(commands) == 1:
                connection.send_command(*first)
                replies = [connection.read_response()]
            else:
                transaction = [("MULTI",), first, *commands[1:], ("EXEC",)]
                connection.send_packed_command(connection.pack_commands(transaction))
                replies = [connection.read_response() for _ in transaction][-1]
        except BaseException as error:
            is_refusal = isinstance(error, redis.ResponseError)
            if not is_refusal or isinstance(error, ReadOnlyError):
                self.close()  # the others lead to the same dead or deposed server
            elif len(commands) == 1:  # otherwise replies are left unread
                self._idle.append(taken)
                raise
            connection.disconnect()
            raise
        taken.used_at = time.monotonic()
        self._idle.append(taken)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies
