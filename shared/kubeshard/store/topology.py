"""Finds the server that has a key: the only primary, Sentinel's choice, or a node of a Cluster."""

import contextlib
import threading
import time
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import redis
from redis.exceptions import MovedError, SlotNotCoveredError

from kubeshard.store.node import Address, Command, Node
from kubeshard.store.url import connect

_REFRESH_AT_MOST_EVERY = 0.1


class _Range(NamedTuple):
    first: int
    last: int
    primary: Address


class Topology:
    """Building one contacts nothing. The calls raise the errors of redis-py."""

    def __init__(self, url: str) -> None:
        self.pool: Any = connect(url).connection_pool
        self.has_sentinel = isinstance(self.pool, redis.SentinelConnectionPool)
        self._seed = Node(self.pool.make_connection)
        self._nodes: dict[Address, Node] = {}
        self._ranges: list[_Range] = []
        self._failed_at: dict[Node, float] = {}
        self._refreshing = threading.Lock()
        self._refreshed_at = 0.0

    @property
    def is_cluster(self) -> bool:
        if not self._seed.info:
            self._seed.send([("PING",)])
        return bool(self._seed.info and self._seed.info.is_cluster)

    def node(self, slot: int) -> Node:
        if not self.is_cluster:
            return self._seed
        return self._nodes.get(self.address(slot)) or self._seed

    def address(self, slot: int) -> Address:
        """Of the primary that has this slot of a Cluster."""
        if not self._ranges:
            self._read_slots(self._seed)
        ranges = self._ranges
        index = bisect_right(ranges, slot, key=lambda each: each.first) - 1
        if index < 0 or ranges[index].last < slot:
            self.refresh()
            raise SlotNotCoveredError(f"no primary of the cluster serves slot {slot}")
        return ranges[index].primary

    def send(self, slot: int, commands: Sequence[Command]) -> list[Any]:
        """While a slot is being moved key by key, Redis answers ASK, and that is not followed.

        Our scripts use keys that they do not declare, which could then be on either server.
        """
        node = self.node(slot)
        try:
            return node.send(commands)
        except MovedError:  # nothing has run
            self._read_slots(node)
            return self.node(slot).send(commands)
        except (redis.ConnectionError, redis.TimeoutError):
            self._failed_at[node] = time.monotonic()
            if self._ranges:
                self.refresh()
            raise

    def refresh(self) -> None:
        """Looks up the primaries. A replaced one goes on taking writes until it hears of that."""
        if self.has_sentinel:
            with contextlib.suppress(redis.RedisError):
                self._seed.primary = self.pool.get_master_address()
            return
        is_due = time.monotonic() - self._refreshed_at > _REFRESH_AT_MOST_EVERY
        if not (self._ranges and is_due and self._refreshing.acquire(blocking=False)):
            return
        try:
            nodes = [*self._nodes.values(), self._seed]
            for node in sorted(nodes, key=lambda each: self._failed_at.get(each, 0)):
                try:
                    self._read_slots(node)
                    break
                except redis.RedisError:
                    self._failed_at[node] = time.monotonic()
        finally:
            self._refreshed_at = time.monotonic()
            self._refreshing.release()

    def close(self) -> None:
        for node in (self._seed, *self._nodes.values()):
            node.close()

    def _read_slots(self, node: Node) -> None:
        ranges = []
        for first, last, (host, port, *_), *_ in node.send([("CLUSTER", "SLOTS")])[0]:
            # A server that does not know how clients reach it gives no host.
            host = (host or b"").decode() or self.pool.connection_kwargs.get("host", "")
            ranges.append(_Range(first, last, (host, port)))
        known = self._nodes
        self._nodes = {
            address: known.get(address) or Node(partial(self._connection_to, address))
            for address in {each.primary for each in ranges}
        }
        self._ranges = sorted(ranges) or [_Range(0, -1, ("", 0))]
        for address in known.keys() - self._nodes.keys():
            self._failed_at.pop(known[address], None)
            known[address].close()
        self._seed.close()  # it is one of the nodes, and only needed if all of those fail

    def _connection_to(self, address: Address) -> Any:
        host, port = address
        options = self.pool.connection_kwargs | {"host": host, "port": port}
        return self.pool.connection_class(**options)
