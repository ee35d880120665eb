"""A release of the chart, whose pods really run."""

import json
import subprocess

from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.chart import CHART, tool

PATIENCE = 180
"""Seconds. Pods take far longer than processes to start, and a failed one backs off."""


class Release:
    def __init__(self, server, name="kubeshard"):
        self.server, self.name, self.namespace = server, name, name

    def __enter__(self):
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": self.namespace, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self.server.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))
        return self

    def __exit__(self, *_):
        self.uninstall()

    def uninstall(self):
        self.helm("uninstall", "--ignore-not-found")
        # What a test has applied without Helm goes too, and pods are waited for.
        kinds = "deployments,jobs,pods,services,secrets,serviceaccounts,networkpolicies,pdb"
        roles = "roles,rolebindings,clusterroles,clusterrolebindings"
        self.kubectl("delete", f"{kinds},{roles}", f"-lapp.kubernetes.io/instance={self.name}")
        # Otherwise the next release would report this one as a second installation.
        roll_call = "--field-selector=metadata.name=kubeshard-installations"
        self.server.kubectl("delete", "leases", "--all-namespaces", roll_call)

    def helm(self, verb, *flags, values=None, chart=CHART):
        given = [chart, "--values=-"] if values is not None else []
        target = (f"--namespace={self.namespace}", f"--kubeconfig={self.server.kubeconfig}")
        command = [tool("helm"), verb, self.name, *given, *flags, *target]
        done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")  # Pod Security warns there
        return done.stdout

    def kubectl(self, *arguments, stdin=""):
        return self.server.kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def items(self, plural, component=""):
        root = "/apis/apps/v1" if plural == "deployments" else "/api/v1"
        query = f"?labelSelector=app.kubernetes.io/component={component}" if component else ""
        path = f"{root}/namespaces/{self.namespace}/{plural}{query}"
        return self.server.call("GET", path)["items"]

    def pods(self, component=""):
        """Without those of Jobs that have finished."""
        pods = self.items("pods", component)
        return [pod for pod in pods if pod["status"]["phase"] != "Succeeded"]

    def restarts(self):
        return {
            pod["metadata"]["name"]: count
            for pod in self.pods()
            if (count := pod["status"]["containerStatuses"][0]["restartCount"])
        }

    def wait_until_ready(self):
        """Until each Deployment has just its new pods, and all of those are ready."""

        def is_ready():
            deployments, pods = self.items("deployments"), self.pods()
            return (
                all(map(_has_rolled_out, deployments))
                and len(pods) == sum(each["spec"]["replicas"] for each in deployments)
                and all(map(is_pod_ready, pods))
            )

        wait_for(is_ready, "the release's pods to be ready", PATIENCE)

    def kubeshard(self, *arguments):
        """Runs a command in a producer's pod, as the chart's notes say."""
        [first, *_] = self.pods("producer")
        return self.kubectl("exec", first["metadata"]["name"], "--", "kubeshard", *arguments)


def is_pod_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def _has_rolled_out(deployment):
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    counts = {status.get(each) for each in ("replicas", "updatedReplicas", "readyReplicas")}
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_current and counts == {wanted}
