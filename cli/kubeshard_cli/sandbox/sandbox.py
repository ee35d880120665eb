"""Owns a temporary folder and every process that is started in it."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard_cli.children import KUBESHARD, Child, environment
from kubeshard_cli.sandbox.api_server import ApiServer
from kubeshard_cli.sandbox.etcd import Etcd
from kubeshard_cli.sandbox.install import servers
from kubeshard_cli.sandbox.redis_cluster import RedisCluster
from kubeshard_cli.sandbox.redis_server import RedisServer


class Sandbox(ExitStack):
    def __enter__(self) -> Self:
        self.programs = servers()
        self.etcd_program = self.programs / "etcd"
        self.variables: dict[str, str] = {}
        """Added to the environment of each process that is started."""
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kubeshard-")))
        return self

    @cached_property
    def etcd(self) -> Etcd:
        """It starts at first use, and all API servers share it."""
        etcd = Etcd(self._subfolder("etcd"), self.etcd_program)
        self.callback(etcd.stop)
        return etcd

    def api_server(self, name: str = "sandbox", flags: Sequence[str] = ()) -> ApiServer:
        server = ApiServer(name, self._subfolder("cluster"), self.etcd.url, flags)
        self.callback(server.stop)
        return server

    def redis(self, flags: Sequence[str] = (), *, prepared: bool = True) -> RedisServer:
        """`prepared` records that this Redis is new, so that workers start at once.

        Otherwise they assume that it has lost its data, and wait for any earlier leases to expire.
        """
        server = RedisServer(self._subfolder("redis"), self.programs / "valkey-server", flags=flags)
        self.callback(server.stop)
        if prepared:
            Store(server.url, Settings.shard_count).check(unused=True)
        return server

    def redis_cluster(
        self,
        primaries: int = 3,
        *,
        replicas: bool = False,
        flags: Sequence[str] = (),
        password: str = "",
    ) -> RedisCluster:
        program = self.programs / "valkey-server"
        cluster = RedisCluster(partial(self._subfolder, "redis"), program, password)
        self.callback(cluster.stop)
        cluster.start(primaries, replicas=replicas, flags=flags)
        Store(cluster.url, Settings.shard_count).check(unused=True)
        return cluster

    def start(self, name: str, *command: str | Path, **settings: object) -> Child:
        log = self._subfolder(name) / "output.log"
        child = Child(command, log=log, env=environment(**settings) | self.variables)
        self.callback(child.kill)
        return child

    def kubeshard(self, *arguments: str, **settings: object) -> Child:
        """Runs a command with these settings, and with none from the user's environment."""
        return self.start(arguments[0], *KUBESHARD, *arguments, **settings)

    def controller_manager(
        self, server: ApiServer, *controllers: str, elected: bool = False
    ) -> Child:
        """The real kube-controller-manager with only these controllers, and no rate limit."""
        return self.start(
            "kube-controller-manager",
            self.programs / "kube-controller-manager",
            f"--kubeconfig={server.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--leader-elect={elected}",
            "--secure-port=0",
            "--kube-api-qps=100000",
            "--kube-api-burst=100000",
        )

    def _subfolder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
