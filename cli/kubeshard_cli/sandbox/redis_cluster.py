"""A private Redis Cluster."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from kubeshard_cli.sandbox.redis_server import RedisServer
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for

_SETTINGS = {
    "cluster-enabled": "yes",
    # By default, the loss of one primary stops all the others until its replica has taken over.
    "cluster-require-full-coverage": "no",
    "cluster-node-timeout": "2000",
    "cluster-replica-validity-factor": "0",
    "cluster-allow-replica-migration": "no",
    "repl-diskless-sync-delay": "0",
}


class RedisCluster:
    def __init__(self, new_folder: Callable[[], Path], program: Path, password: str) -> None:
        self._new_folder, self._program = new_folder, program
        self._password = password or secrets.token_hex(12)
        self.servers: list[RedisServer] = []

    @property
    def url(self) -> str:
        return self.servers[0].url

    def start(self, primaries: int, *, replicas: bool, flags: Sequence[str] = ()) -> None:
        """Each primary gets an equal range of the slots, and with `replicas` one replica."""
        bus_ports = [reserved_port() for _ in range(primaries * (1 + replicas))]
        settings = [word for name, value in _SETTINGS.items() for word in (f"--{name}", value)]
        for port in bus_ports:
            own = [*settings, "--cluster-port", str(port), *flags]
            self.servers.append(
                RedisServer(self._new_folder(), self._program, flags=own, password=self._password)
            )
        for index, server in enumerate(self.servers[:primaries]):
            first, end = (n * REDIS_CLUSTER_HASH_SLOTS // primaries for n in (index, index + 1))
            cluster_command(server, "ADDSLOTSRANGE", first, end - 1)
            cluster_command(server, "SET-CONFIG-EPOCH", index + 1)
        for index, server in enumerate(self.servers):
            for other, bus_port in zip(self.servers[:index], bus_ports, strict=False):
                cluster_command(server, "MEET", "127.0.0.1", other.port, bus_port)
        wait_for(lambda: all(map(self._is_ready, self.servers)), "the Redis Cluster")
        for primary, replica in zip(self.servers, self.servers[primaries:], strict=False):
            cluster_command(replica, "REPLICATE", cluster_command(primary, "MYID"))

    def stop(self) -> None:
        for server in self.servers:
            server.stop()

    def _is_ready(self, server: RedisServer) -> bool:
        nodes, info = cluster_command(server, "NODES"), cluster_command(server, "INFO")
        has_met_all = b"handshake" not in nodes and len(nodes.splitlines()) == len(self.servers)
        return (
            has_met_all
            and f"slots_ok:{REDIS_CLUSTER_HASH_SLOTS}".encode() in info
            and b"state:ok" in info
        )


def cluster_command(server: RedisServer, *words: object) -> Any:
    return server.client.execute_command("CLUSTER", *words)  # type: ignore[no-untyped-call]
