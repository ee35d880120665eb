"""PBS Professional: one server, which also runs jobs, and workers that it adds as nodes."""

from collections.abc import Mapping
from functools import lru_cache

from kubeshard_workers.controllers.kubecluster.init_container import InitContainer
from kubeshard_workers.controllers.kubecluster.layout import Group, Invalid, Layout
from kubeshard_workers.controllers.kubecluster.rendering import LISTED_ONE_BY_ONE, render
from kubeshard_workers.controllers.kubecluster.schema import CONFIG, SHARED, Mount, Parts, Ports


class PbsPro:
    head_type = "Server"
    shared_volume = "pbs-opt-dir"
    has_munge_key = False

    def __init__(self, init: InitContainer | None) -> None:
        self.init = init

    def check(self, layout: Layout) -> None:
        if layout.head.replicas != 1:
            raise Invalid("spec.clusterReplicaSpec.Server.replicas", "must be 1")

    def ports(self, layout: Layout, files: Mapping[str, str], in_use: Ports) -> Ports | None:
        return {"serve-port": 15001, "comm-port": 17001, "sched-port": 15004}

    def files(self, layout: Layout, ports: Ports, hosts: Mapping[str, str]) -> dict[str, str]:
        return _files(tuple((group.prefix, group.replicas) for group in layout.groups))

    def parts(self, layout: Layout, group: Group, ports: Ports) -> Parts:
        conf = "pbs-server.conf" if group.is_head else "pbs-worker.conf"
        script = "entrypoint.sh" if group.is_head else "worker-entrypoint.sh"
        return Parts(
            command=f"exec /tmp/{script}",
            env={"PBS_SERVER_ADDRESS": layout.head.pod_name(0)},
            main_env={},
            init_mounts=(Mount(SHARED, "/mnt/share"),),
            main_mounts=(
                Mount(CONFIG, "/etc/pbs.conf", conf),
                Mount(CONFIG, f"/tmp/{script}", script),
                Mount(CONFIG, "/tmp/var/spool/pbs/mom_priv/config", "privConfig", read_only=True),
                Mount(SHARED, "/mnt/share", read_only=True),
            ),
        )


@lru_cache(maxsize=128)  # most passes are for a pod event, which never changes the argument
def _files(groups: tuple[tuple[str, int], ...]) -> dict[str, str]:
    head = f"{groups[0][0]}0"
    if sum(replicas for _, replicas in groups) > LISTED_ONE_BY_ONE:
        nodes = [f"{prefix}{{0..{replicas - 1}}}" for prefix, replicas in groups if replicas]
    else:
        nodes = [f"{prefix}{index}" for prefix, replicas in groups for index in range(replicas)]
    conf, start = render("pbs.conf", Head=head), render("pbs-start.sh")
    return {
        "pbs-server.conf": conf + render("pbs-server.conf"),
        "pbs-worker.conf": conf,
        "privConfig": render("pbs-mom.conf", Head=head),
        "entrypoint.sh": render("pbs-server.sh", Start=start, Nodes=" ".join(nodes)),
        "worker-entrypoint.sh": render("pbs-worker.sh", Start=start),
    }
