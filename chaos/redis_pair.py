"""A primary and a replica under a real Sentinel, and all that can happen to them."""

import signal

from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.url import connect
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for, wait_until_serving

PASSWORD = "the-redis-password"


class _Server:
    def __init__(self, sandbox):
        self._sandbox, self.port = sandbox, reserved_port()
        self.snapshot = sandbox.folder / f"{self.port}.rdb"
        self.client = connect(f"redis://:{PASSWORD}@127.0.0.1:{self.port}")

    def start(self, primary=None, snapshot=None):
        self.snapshot.unlink(missing_ok=True)
        if snapshot:
            self.snapshot.write_bytes(snapshot)
        flags = {
            "port": self.port,
            "bind": "127.0.0.1",
            "dir": self._sandbox.folder,
            "dbfilename": self.snapshot.name,
            "save": "",
            "requirepass": PASSWORD,
            "masterauth": PASSWORD,
            "repl-diskless-sync-delay": 0,
            "repl-backlog-size": "1mb",  # it counts towards maxmemory
            **({"replicaof": f"127.0.0.1 {primary.port}"} if primary else {}),
        }
        words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
        self.child = self._sandbox.start("redis", self._sandbox.programs / "valkey-server", *words)
        wait_until_serving(self.child, "Redis", self.client.ping)


class RedisPair:
    def __init__(self, sandbox):
        self.primary, self._replica = _Server(sandbox), _Server(sandbox)
        self.primary.start()
        self._replica.start(self.primary)
        self._await_replica()
        port, config = reserved_port(), sandbox.folder / "sentinel.conf"
        config.write_text(
            f"port {port}\nbind 127.0.0.1\n"
            f"sentinel monitor queue 127.0.0.1 {self.primary.port} 1\n"
            f"sentinel auth-pass queue {PASSWORD}\n"
            "sentinel down-after-milliseconds queue 2500\n"
            "sentinel failover-timeout queue 2000\n"
        )
        child = sandbox.start("sentinel", sandbox.programs / "valkey-sentinel", config)
        self._sentinel = connect(f"redis://127.0.0.1:{port}")
        wait_until_serving(child, "Sentinel", self._sentinel.ping)
        self.url = f"redis+sentinel://:{PASSWORD}@127.0.0.1:{port}/queue/0"
        Store(self.url, Settings.shard_count).check(unused=True)

    @property
    def client(self):
        """Of the present primary. A connection through Sentinel would stay with the old one."""
        return self._follow_sentinel().client

    def primary_of(self, _):
        return self._follow_sentinel()

    def key_names(self):
        return list(self.client.scan_iter(count=1000))

    def save(self):
        client = self.client
        self._await_replica()  # whose first synchronisation is a save too
        client.save()
        return self.primary.snapshot.read_bytes()

    def restart(self, snapshot=None):
        self._follow_sentinel().child.kill()
        self.primary.start(snapshot=snapshot)

    def limit_memory(self, limit):
        for server in (self.primary, self._replica):
            server.client.config_set("maxmemory", limit)

    def cut_replication(self):
        self._follow_sentinel()
        self._await_replica()
        self._replica.client.config_set("masterauth", "wrong")
        self.primary.client.client_kill_filter(_type="replica")

    def fail_over(self):
        old = self.primary
        old.child.kill()
        self._await_promotion()
        self.primary.client.config_set("masterauth", PASSWORD)
        old.start(self.primary)

    def freeze_until_replaced(self):
        """The old primary then wakes up, and takes writes for a while."""
        old = self._follow_sentinel()
        self._await_replica()
        old.child.process.send_signal(signal.SIGSTOP)
        self._await_promotion()
        old.child.process.send_signal(signal.SIGCONT)

    def demote(self):
        self._replica.client.replicaof("127.0.0.1", self.primary.port)

    def _await_promotion(self):
        old = self.primary
        wait_for(lambda: self._follow_sentinel() is not old, "Sentinel to promote the replica", 90)

    def _follow_sentinel(self):
        if self._sentinel.sentinel_master("queue")["port"] != self.primary.port:
            self.primary, self._replica = self._replica, self.primary
        return self.primary

    def _await_replica(self):
        def online():
            info = self.primary.client.info()
            return (
                info.get("slave0", {}).get("state") == "online"
                and not info["rdb_bgsave_in_progress"]
            )

        wait_for(online, "a replica")
