"""A redis-py client for RQ, which knows nothing of Redis Cluster.

On a Cluster, this client talks to the primary that has the fleet's keys, and gives RQ's keys the
fleet's hash tag: `rq:queues` is stored as `rq:{fleet}:queues`. RQ also keeps the names of keys in
its sets, and reads them from replies, so the tag is added and removed wherever a name occurs. On a
single primary the names are RQ's own, so that `rq info` works.
"""

from collections.abc import Iterable
from typing import Any

import redis
from redis.exceptions import MovedError, SlotNotCoveredError

from kubeshard.store.partitions import FLEET_SLOT
from kubeshard.store.topology import Topology
from kubeshard.store.url import connect

_PLAIN, _TAGGED = b"rq:", b"rq:{fleet}:"


def rq_client(url: str, topology: Topology) -> redis.Redis:
    """It has a pool of its own, and contacts nothing yet."""
    client = connect(url)
    pool: Any = client.connection_pool
    if "host" in pool.connection_kwargs:  # neither Sentinel nor a Unix socket
        is_plain = pool.connection_class is redis.Connection
        pool.connection_class = _Tagging if is_plain else _TaggingOverTls
        pool.connection_kwargs["topology"] = topology
    return client


class _Tagging(redis.Connection):
    def __init__(self, topology: Topology, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._topology = topology
        self._is_tagging = False

    def _connect(self) -> Any:
        if self._topology.is_cluster:
            self._is_tagging = True
            self._topology.refresh()
            try:
                self.host, self.port = self._topology.address(FLEET_SLOT)
            except SlotNotCoveredError as error:
                raise redis.ConnectionError(error) from None
        return super()._connect()  # type: ignore[no-untyped-call]

    def send_command(self, *words: Any, **options: Any) -> None:
        super().send_command(*self._tagged(words), **options)  # type: ignore[no-untyped-call]

    def pack_commands(self, commands: Iterable[Any]) -> Any:
        return super().pack_commands(map(self._tagged, commands))  # type: ignore[no-untyped-call]

    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            reply = super().read_response(*args, **options)
        except MovedError as error:
            self.disconnect()  # type: ignore[no-untyped-call]
            raise redis.ConnectionError(f"the slot has moved: {error}") from None
        return _untagged(reply) if self._is_tagging else reply

    def _tagged(self, words: Any) -> Any:
        if not self._is_tagging:
            return words
        encoded = [each.encode() if isinstance(each, str) else each for each in words]
        return [
            _TAGGED + each.removeprefix(_PLAIN)
            if isinstance(each, bytes) and each.startswith(_PLAIN)
            else each
            for each in encoded
        ]


class _TaggingOverTls(_Tagging, redis.SSLConnection):
    pass


def _untagged(reply: Any) -> Any:
    if isinstance(reply, list):
        return list(map(_untagged, reply))
    if isinstance(reply, bytes) and reply.startswith(_TAGGED):
        return _PLAIN + reply.removeprefix(_TAGGED)
    return reply
