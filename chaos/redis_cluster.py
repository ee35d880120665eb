"""Three primaries with a replica each, and all that can happen to them.

A *tenant* here is a Kubernetes cluster or "fleet". It stands for the primary that has its keys.
"""

import signal
import time

from chaos.redis_pair import PASSWORD
from kubeshard.store.keys import Area
from kubeshard.store.partitions import prefix_of, slot_of
from kubeshard_cli.sandbox.redis_cluster import cluster_command
from kubeshard_cli.sandbox.waiting import wait_for

FLEET = "fleet"


def slot_for(tenant):
    return slot_of(Area.FLEET.value if tenant == FLEET else prefix_of(tenant))


class Shards:
    def __init__(self, sandbox, flags=()):
        # The replication backlog counts towards maxmemory.
        flags = ["--repl-backlog-size", "1mb", *flags]
        self._cluster = sandbox.redis_cluster(3, replicas=True, flags=flags, password=PASSWORD)
        self.servers, self.url = self._cluster.servers, self._cluster.url

    def primary_of(self, tenant):
        """Waits until all servers agree on it, and every primary has its replica."""
        return wait_for(lambda: self._settled_primary(slot_for(tenant)), "a whole cluster", 60)

    def primaries(self):
        return [each for each in self.servers if each.client.role()[0] == b"master"]

    def key_names(self):
        return [key for each in self.primaries() for key in each.client.scan_iter(count=1000)]

    def limit_memory(self, limit):
        for server in self.servers:
            server.client.config_set("maxmemory", limit)

    def replica_of(self, primary):
        [replica] = [
            s for s in self.servers if s.client.role()[1:3] == [b"127.0.0.1", primary.port]
        ]
        return replica

    def kill(self, tenant):
        """Yields until the replica has taken over. The old primary then returns, empty."""
        primary = self.primary_of(tenant)
        replica = self.replica_of(primary)
        primary.stop()
        yield from _promotion(replica)
        primary.start()

    def freeze(self, tenant):
        """Yields until the replica has taken over. The old primary then wakes up with old data."""
        primary = self.primary_of(tenant)
        replica = self.replica_of(primary)
        primary.child.process.send_signal(signal.SIGSTOP)
        yield from _promotion(replica)
        primary.child.process.send_signal(signal.SIGCONT)

    def move_key_by_key(self, tenant):
        """As `redis-cli --cluster reshard` does. It yields while the keys are on two servers."""
        source, target, slot = self._move_of(tenant)
        source_id, target_id = (cluster_command(each, "MYID") for each in (source, target))
        cluster_command(target, "SETSLOT", slot, "IMPORTING", source_id)
        cluster_command(source, "SETSLOT", slot, "MIGRATING", target_id)
        while names := cluster_command(source, "GETKEYSINSLOT", slot, 20):
            source.client.migrate("127.0.0.1", target.port, names, 0, 5000, auth=PASSWORD)
            yield 0.1
        for server in (target, source):
            cluster_command(server, "SETSLOT", slot, "NODE", target_id)

    def move_at_once(self, tenant):
        """Valkey's atomic migration, in which the old primary serves the slot until the end."""
        source, target, slot = self._move_of(tenant)
        target_id = cluster_command(target, "MYID")
        cluster_command(source, "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target_id)
        wait_for(lambda: self.primary_of(tenant) is target, "the slot to move")
        yield 0

    def _move_of(self, tenant):
        source = self.primary_of(tenant)
        primaries = self.primaries()
        return source, primaries[primaries.index(source) - 1], slot_for(tenant)

    def _settled_primary(self, slot):
        ports = {
            primary[1]
            for server in self.servers
            for first, last, primary, *_ in cluster_command(server, "SLOTS")
            if first <= slot <= last
        }
        infos = [each.client.info("replication") for each in self.servers]
        replicas = sum(info.get("master_link_status") == "up" for info in infos)
        is_ok = all(b"fail" not in cluster_command(each, "NODES") for each in self.servers)
        if len(ports) == 1 and replicas == 3 and is_ok:
            return next(each for each in self.servers if each.port in ports)
        return None


def _promotion(replica):
    give_up_at = time.time() + 90
    while replica.client.role()[0] != b"master":
        if time.time() > give_up_at:
            raise TimeoutError("the replica has not been promoted")
        yield 0.1
