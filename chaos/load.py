"""Keeps every controller busy. What it means to do is unimportant: the history says what it did."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from kubeshard.errors import KubeshardError
from tests.support import kubeclusters
from tests.support.hub import PUBLICATIONS, Publication
from tests.support.nodes import CORDON, Nodes, ready
from tests.support.objects import container

SHARED = {"labels": {"shared": "yes"}}
FLICKERING = ("a", "b", "c", "d")
MOST_ADDRESSES = 20  # which the default settings let a pool buy


class ClusterLoad:
    """Objects named `anchor` never change, so any change in what follows from them is wrong."""

    def __init__(self, server, cloud, seed):
        self.ns = ns = Nodes(server, cloud)
        self.deleted = set()
        """The UIDs of the pods that this has deleted itself."""
        self._chance = random.Random(f"{seed} {server.name}")
        self._numbers = itertools.count()
        self._growing = threading.Lock()  # a fault grows the pool too, and it must never shrink
        ns.add("anchor", *FLICKERING)
        for node in ("anchor", *FLICKERING):
            ns.run_pod(f"proxy-{node}", node, {"app": "proxy"})
        match = {"podLabel": "app=proxy", "podNamespace": ns.name}
        ns.pool([cloud.new_ip(ns.droplets["anchor"]), cloud.new_ip()], match=match)
        ns.record_set(match=match)
        # Seen in part, this group would be Failed for good.
        ns.group("anchor", 2)
        for index, phase in enumerate(["Failed", "Failed", "Running", "Running"]):
            ns.pod(f"anchor-{index}", "anchor", phase, containers=[container(cpu="1")])
        ns.create("elasticquotas", "quota", spec={"min": {"cpu": 1}})
        ns.create("configmaps", "anchor", SHARED)
        Publication(server, "shared", "configmaps", labelSelector={"matchLabels": SHARED["labels"]})
        for name in (*"uvw", "anchor", "killer"):
            ns.create("configmaps", f"{name}-ledger")
            ns.create("configmaps", f"{name}-daemon-ledger")
            ns.widget(name, value=0)
        kubeclusters.create(ns, name="steady", wait=False, Cpu=kubeclusters.replicas(2))
        kubeclusters.create(ns, wait=False, Cpu=kubeclusters.replicas(3, "ExitCode"))
        self.steps = [
            *[self._group, self._configmap] * 3,
            *[self._node, self._kubecluster, self._widget] * 2,
            self._sometimes_grow_pool,
        ]

    def step(self):
        with contextlib.suppress(KubeshardError):  # the server is restarting, or the object is gone
            self._chance.choice(self.steps)()

    def grow_pool(self, most):
        with self._growing:
            desired = self.ns.get("floatingippools", "pool")["spec"].get("desiredIPs", 2)
            if desired < most:
                self.ns.patch("floatingippools", "pool", spec={"desiredIPs": desired + 1})

    def edit_widget(self, name):
        self.ns.patch("widgets", name, spec={"value": next(self._numbers)})

    def clear(self):
        self.ns.server.call("DELETE", PUBLICATIONS)
        self.ns.__exit__()

    def _delete_pod(self, pod):
        self.deleted.add(pod["metadata"]["uid"])
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}, "gracePeriodSeconds": 0}
        self.ns.server.call("DELETE", self.ns.path("pods", pod["metadata"]["name"]), options)

    def _pods(self, selector):
        return self.ns.server.call("GET", f"{self.ns.path('pods')}?labelSelector={selector}")[
            "items"
        ]

    def _group(self):
        """Groups run to their end, and are then replaced by a namesake."""
        ns, name = self.ns, f"g{self._chance.randrange(4)}"
        pods = self._pods(f"scheduling.x-k8s.io/pod-group%3D{name}")
        phases = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in pods}
        if active := [pod for pod, phase in phases.items() if phase in ("Pending", "Running")]:
            pod = self._chance.choice(active)
            ends = self._chance.choice(["Succeeded", "Succeeded", "Failed"])
            ns.set_status("pods", pod, phase="Running" if phases[pod] == "Pending" else ends)
            return
        for pod in pods:
            self._delete_pod(pod)
        with contextlib.suppress(KubeshardError):
            ns.delete("podgroups", name)
        ns.group(name, 2)
        for index in range(3):
            ns.pod(f"{name}-{index}", name, containers=[container(cpu="1")])

    def _configmap(self):
        ns, name, roll = self.ns, f"m{self._chance.randrange(8)}", self._chance.random()
        if ns.server.cluster.read("v1", "ConfigMap", f"{ns.name}/{name}") is None:
            ns.create("configmaps", name, SHARED)
        elif roll < 0.2:
            ns.delete("configmaps", name)
        else:
            labels = {"shared": "yes" if roll > 0.4 else "no"}
            ns.patch(
                "configmaps",
                name,
                metadata={"labels": labels},
                data={"n": str(next(self._numbers))},
            )

    def _node(self):
        ns, name, well = self.ns, self._chance.choice(FLICKERING), self._chance.random() < 0.8
        match self._chance.randrange(3):
            case 0:
                ns.edit(name, status=ready(str(well)))
            case 1:
                ns.edit(name, spec={"taints": [] if well else [CORDON]})
            case 2:
                ns.set_status("pods", f"proxy-{name}", **ready(str(well)))

    def _sometimes_grow_pool(self):
        if self._chance.random() < 0.3:
            self.grow_pool(MOST_ADDRESSES - 6)  # the rest is for the faults that need a purchase

    def _kubecluster(self):
        ns, roll = self.ns, self._chance.random()
        workers = [pod for pod in ns.items("pods") if pod["metadata"]["name"].startswith("c-cpu-")]
        if roll < 0.4 or not workers:
            replicas = {"Cpu": {"replicas": self._chance.randrange(2, 12)}}
            ns.patch("kubeclusters", "c", spec={"clusterReplicaSpec": replicas})
        elif roll < 0.7:
            self._delete_pod(self._chance.choice(workers))
        else:
            kubeclusters.report(ns, self._chance.choice(workers)["metadata"]["name"], "Failed", 137)

    def _widget(self):
        self.edit_widget(self._chance.choice("uvw"))


@contextlib.contextmanager
def running(steps, pause):
    """Calls each function over and over, on a thread of its own."""
    done = threading.Event()

    def repeat(step):
        while not done.wait(pause):
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        outcomes = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            done.set()
    for outcome in outcomes:
        outcome.result()
