"""The example KubeCluster, on our Slurm image."""

import pytest
import yaml

from kubeshard.errors import KubeshardError
from kubeshard_cli.sandbox.waiting import wait_for
from tests.node.images import SLURM
from tests.node.release import PATIENCE
from tests.node.workloads import idle_container
from tests.support.objects import Namespace, becomes
from tests.support.servers import ROOT


def create_example(ns, **workers_pod):
    spec = yaml.safe_load((ROOT / "examples/slurm.yaml").read_text())["spec"]
    for group in spec["clusterReplicaSpec"].values():  # so that it fits on a small machine
        group["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "100m"
    spec["clusterReplicaSpec"]["Cpu"]["template"]["spec"] |= workers_pod
    ns.create("kubeclusters", "slurm", spec=spec)


def install(release, init_image):
    values = {"controllers": ["kubecluster"], "settings": {"slurm-init-image": init_image}}
    release.helm("upgrade", "--install", values=values)
    release.wait_until_ready()


@pytest.fixture(scope="module", autouse=True)
def with_init_image(release):
    """A cluster whose head starts before DNS knows its workers. It starts during the other test."""
    install(release, SLURM)
    with Namespace(release.server) as ns:
        create_example(ns, initContainers=[idle_container(command=["sleep", "15"])])
        becomes(lambda: len(ns.items("pods")), 3)
        yield ns


def on(ns, pod, command):
    """What the command prints, or why it has failed."""
    try:
        return ns.server.kubectl("exec", "-n", ns.name, pod, "--", "sh", "-c", command)
    except KubeshardError as error:
        return str(error)


def on_head(ns, command):
    return on(ns, "slurm-controller-0", command)


def expect_workers(ns, count):
    """Each worker runs a job, and is idle again once Slurm has heard of the job's end."""
    names = [f"slurm-cpu-{index}" for index in range(count)]
    idle = "".join(f"{name} idle\n" for name in names)
    becomes(lambda: on_head(ns, "sinfo -Nho '%N %T'"), idle, PATIENCE)
    assert sorted(on_head(ns, f"timeout 60 srun -N{count} hostname").split()) == names
    becomes(lambda: on_head(ns, "sinfo -Nho '%N %T'"), idle)


def test_srun_answers_and_again_after_a_replaced_worker_and_after_scaling_up(release, ns):
    install(release, "none")
    create_example(ns)
    expect_workers(ns, 2)

    def started_at():
        return on_head(ns, "scontrol show node slurm-cpu-0 | grep -o 'SlurmdStartTime=[0-9].*'")

    first_start, address = started_at(), ns.get("pods", "slurm-cpu-0")["status"]["podIP"]
    ns.delete("pods", "slurm-cpu-0")
    wait_for(lambda: started_at() > first_start, "the new pod to register", PATIENCE)
    assert ns.get("pods", "slurm-cpu-0")["status"]["podIP"] != address
    expect_workers(ns, 2)

    job = "until [ -e /done ]; do sleep 1; done; touch /finished"
    on_head(ns, f"sbatch --nodelist=slurm-cpu-1 --wrap '{job}'")
    becomes(lambda: on_head(ns, "squeue -ho %T"), "RUNNING\n")
    ns.patch("kubeclusters", "slurm", spec={"clusterReplicaSpec": {"Cpu": {"replicas": 3}}})
    becomes(lambda: on_head(ns, "sinfo -ho %T -n slurm-cpu-2"), "idle\n", PATIENCE)
    assert on_head(ns, "squeue -ho %T") == "RUNNING\n"
    on(ns, "slurm-cpu-1", "touch /done")
    expect_workers(ns, 3)
    assert on(ns, "slurm-cpu-1", "ls /finished") == "/finished\n"
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in ns.items("pods")} == {
        0
    }


def test_with_an_init_image_late_workers_join_and_outlive_their_head(with_init_image):
    ns = with_init_image
    expect_workers(ns, 2)
    assert ns.get("pods", "slurm-cpu-0")["spec"]["initContainers"][-1]["image"] == SLURM
    ns.server.kubectl("delete", "pod", "--namespace", ns.name, "slurm-controller-0")
    expect_workers(ns, 2)
