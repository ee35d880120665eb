"""The way to Redis for `status` and the dashboard, which must answer while a primary hangs."""

import time
from collections.abc import Sequence
from typing import Any

import redis

from kubeshard.store.connection import Store
from kubeshard.store.node import Command, Node
from kubeshard.store.topology import Topology

_LEFT_ALONE_FOR = 10


def lasting_store(url: str) -> Store:
    """It contacts nothing yet, and has no shard count until `find_shard_count`."""
    return Store(url, 0, _Impatient(url))


class _Impatient(Topology):
    """One reading makes many calls, and each would wait for seconds if its server were silent."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._silent_until: dict[Node, float] = {}

    def send(self, slot: int, commands: Sequence[Command]) -> list[Any]:
        node = self.node(slot)
        if time.monotonic() < self._silent_until.get(node, 0):
            raise redis.TimeoutError("a server did not answer a moment ago")
        try:
            return super().send(slot, commands)
        except redis.TimeoutError:
            self._silent_until[node] = time.monotonic() + _LEFT_ALONE_FOR
            raise
