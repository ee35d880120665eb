"""Owns a temporary folder and every process that is started in it."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from socket import create_connection
from typing import Self

from kubeshard.settings import Settings
from kubeshard.store.scripts import Store
from kubeshard_cli.children import KUBESHARD, Child, environment
from kubeshard_cli.sandbox.api_server import ApiServer
from kubeshard_cli.sandbox.install import servers
from kubeshard_cli.sandbox.redis_server import RedisServer
from kubeshard_cli.sandbox.waiting import free_port, wait_until_serving


class Sandbox(ExitStack):
    def __enter__(self) -> Self:
        self.programs = servers()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kubeshard-")))
        return self

    @cached_property
    def etcd(self) -> str:
        """Its address. It starts at first use, and all API servers share it."""
        port = free_port()
        client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        child = self.start(
            "etcd",
            self.programs / "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            f"--quota-backend-bytes={8 << 30}",
        )
        wait_until_serving(child, "etcd", lambda: create_connection(("127.0.0.1", port)).close())
        return client

    def api_server(self, name: str = "sandbox", flags: Sequence[str] = ()) -> ApiServer:
        server = ApiServer(name, self._subfolder("cluster"), self.etcd, flags)
        self.callback(server.stop)
        return server

    def redis(self, flags: Sequence[str] = (), *, prepared: bool = True) -> RedisServer:
        """`prepared` spares the first claims the wait for leases of an earlier server."""
        server = RedisServer(self._subfolder("redis"), self.programs / "valkey-server", flags=flags)
        self.callback(server.stop)
        if prepared:
            Store(server.url, Settings.shard_count).check(unused=True)
        return server

    def start(self, name: str, *command: str | Path, **settings: object) -> Child:
        log = self._subfolder(name) / "output.log"
        child = Child(command, log=log, env=environment(**settings))
        self.callback(child.kill)
        return child

    def kubeshard(self, *arguments: str, **settings: object) -> Child:
        """Runs a command with these settings, and with none from the user's environment."""
        return self.start(arguments[0], *KUBESHARD, *arguments, **settings)

    def _subfolder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
