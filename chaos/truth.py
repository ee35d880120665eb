"""What ought to follow from a set of objects. It is written from the docs alone."""

from collections import Counter, defaultdict

GROUP = "scheduling.x-k8s.io/pod-group"
FINAL = ("Finished", "Failed")


class World:
    """All objects at one moment of the history."""

    def __init__(self):
        self._objects = defaultdict(dict)

    def apply(self, change):
        """Returns the object as it was before."""
        alike, name = self._objects[change.cluster, change.obj["kind"]], name_of(change.obj)
        before = alike.pop(name, None)
        if not change.gone:
            alike[name] = change.obj
        return before

    def all(self, cluster, kind):
        return list(self._objects[cluster, kind].values())

    def get(self, cluster, kind, name):
        return self._objects[cluster, kind].get(name)

    def counts(self, cluster, group):
        phases = Counter(
            pod["status"]["phase"]
            for pod in self.all(cluster, "Pod")
            if labels(pod).get(GROUP) == group
        )
        return phases.total(), phases["Running"], phases["Succeeded"], phases["Failed"]

    def enabled(self, cluster):
        pods = self.all(cluster, "Pod")
        hosts = {
            p["spec"]["nodeName"] for p in pods if labels(p).get("app") == "proxy" and _ready(p)
        }
        return [
            node
            for node in self.all(cluster, "Node")
            if name_of(node) in hosts and _ready(node) and not node["spec"].get("taints")
        ]

    def addresses(self, cluster):
        return {node["status"]["addresses"][0]["address"] for node in self.enabled(cluster)}

    def is_published(self, cluster, name):
        source = self.get(cluster, "ConfigMap", name)
        return source is not None and labels(source).get("shared") == "yes"


def phase_of(counts, quorum):
    members, running, succeeded, failed = counts
    rows = [
        (members < quorum, "Pending"),
        (succeeded >= quorum, "Finished"),
        (running + succeeded >= quorum, "Running"),
        (running + succeeded + failed >= quorum, "Failed"),
    ]
    return next((phase for holds, phase in rows if holds), "Scheduling")


def status_of(counts, group):
    numbers = zip(("running", "succeeded", "failed"), counts[1:], strict=True)
    phase = phase_of(counts, group["spec"]["minMember"])
    return {"phase": phase} | {name: number for name, number in numbers if number}


def wanted_pods(kubecluster):
    return {
        f"{name_of(kubecluster)}-{kind.lower()}-{index}"
        for kind, group in kubecluster["spec"]["clusterReplicaSpec"].items()
        for index in range(group["replicas"])
    }


def owner_of(pod):
    owners = pod["metadata"].get("ownerReferences") or [{}]
    return owners[0]["name"] if owners[0].get("kind") == "KubeCluster" else None


def origin_of(copy):
    return copy["spec"]["source"]["cluster"], copy["spec"]["source"]["name"]


def name_of(obj):
    return obj["metadata"]["name"]


def labels(obj):
    return obj["metadata"].get("labels", {})


def _ready(obj):
    conditions = obj["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
