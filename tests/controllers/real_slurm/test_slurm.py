"""`make test-slurm`: Debian's Slurm and munge, started by the scripts and files that we render."""

from tests.controllers.real_slurm.hosts import Hosts
from tests.support import kubeclusters as kc
from tests.support.objects import becomes

HEAD, WORKERS = "c-controller-0", ["c-cpu-0", "c-cpu-1"]
SMALL = {"resources": {"requests": {"cpu": 1, "memory": "256Mi"}}}
# Debian's build would ask systemd for a cgroup, and these hosts have no systemd.
INIT_FILES = {"cgroup.conf": b"CgroupPlugin=cgroup/v1\n"}


def test_sinfo_lists_the_workers_and_srun_reaches_them(site, ns):
    site.start_all("kubecluster")
    kc.create(ns, Cpu=kc.replicas(2, main=SMALL))
    hosts = Hosts(site, ns)
    for name in (HEAD, *WORKERS):
        hosts.start(name, INIT_FILES)
    site.children += hosts.children.values()
    idle = "".join(f"{name} idle 1 250\n" for name in WORKERS)
    becomes(lambda: hosts.run(HEAD, "sinfo", "-Nho", "%N %T %c %m"), idle, timeout=90)
    assert sorted(hosts.run(HEAD, "srun", "--nodes=2", "hostname").split()) == WORKERS


def test_the_ranges_of_a_large_cluster_are_understood(site, ns):
    site.start_all("kubecluster")
    refused = kc.replicas(2500, main=SMALL, priorityClassName="absent")  # only the files matter
    kc.create(ns, wait=False, Cpu=refused)
    kc.expect_names(ns, "pods", [HEAD])
    hosts = Hosts(site, ns, absent=[f"c-cpu-{index}" for index in range(2500)])
    hosts.start(HEAD, INIT_FILES)
    site.children += hosts.children.values()
    becomes(lambda: hosts.run(HEAD, "sinfo", "-ho", "%D %N"), "2500 c-cpu-[0-2499]\n", timeout=90)
