"""Builds chains of owners, and runs the commands that read them."""

import json

from kubeshard.owners import OwnerKey
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.objects import Namespace, container
from tests.support.servers import RBAC

CUSTOM = "test.kubeshard.dev/v1"
APIS = {"Deployment": "apps/v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1"}
APIS |= {"CronJob": "batch/v1", "Job": "batch/v1", "Pod": "v1"}


def crd(kind, *, scalable=False, scope="Namespaced", api=CUSTOM):
    group, _, version = api.partition("/")
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    scale = {"scale": paths | {"labelSelectorPath": ".status.selector"}} if scalable else {}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": scale,
    }
    plural = f"{kind.lower()}s"
    annotations = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}", "annotations": annotations},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": plural},
                "versions": [served],
            },
        }
    )


def owned_by(owner):
    if owner is None:
        return {"ownerReferences": None}
    names = ("apiVersion", "kind", "name", "uid")
    reference = dict(zip(names, (*owner[:2], *owner[3:]), strict=True))
    return {"ownerReferences": [reference | {"controller": True}]}


class Chains(Namespace):
    def __exit__(self, *error):
        for kind in ("CronJob", "Job", "Deployment", "ReplicaSet", "StatefulSet"):
            self.server.call(
                "DELETE", self.url(APIS[kind], kind), {"propagationPolicy": "Background"}
            )
        super().__exit__(*error)

    def url(self, api, kind, *name):
        root = "/api/v1" if api == "v1" else f"/apis/{api}"
        scope = [] if kind == "Fleet" else ["namespaces", self.name]
        return "/".join([root, *scope, f"{kind.lower()}s", *name])

    def make(self, kind, name, owner=None, *, api=None, **fields):
        """Returns the new object's key, with its UID."""
        api = api or APIS.get(kind, CUSTOM)
        body = {"apiVersion": api, "kind": kind, "metadata": {"name": name, **owned_by(owner)}}
        uid = self.server.call("POST", self.url(api, kind), body | fields)["metadata"]["uid"]
        return OwnerKey(api, kind, self.name, name, uid)

    def change(self, key, *subresource, **fields):
        self.server.call("PATCH", self.url(*key[:2], key.name, *subresource), fields)

    def remove(self, key):
        self.server.call("DELETE", self.url(*key[:2], key.name))

    def workload(self, kind, name, replicas=1, owner=None, **main):
        template = {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [container() | main]},
        }
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        }
        return self.make(kind, name, owner, spec=spec)

    def cron_job(self, name):
        """One that has missed a run, and so starts a Job at once."""
        job = {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}
        spec = {"schedule": "@yearly", "suspend": True, "jobTemplate": {"spec": job}}
        key = self.make("CronJob", name, spec=spec)
        self.change(key, "status", status={"lastScheduleTime": "2020-01-01T00:00:00Z"})
        self.change(key, spec={"suspend": False})
        return key

    def pod_of(self, name, owner, **spec):
        return self.make("Pod", name, owner, spec={"containers": [container()], **spec})

    def pod_names(self, count):
        def made():
            names = [pod["metadata"]["name"] for pod in self.items("pods")]
            return len(names) == count and names

        return wait_for(made, f"{count} pods")

    def kubeconfig_for(self, folder, *rules):
        """For a new user who may get only these (group, resource) pairs."""
        granted = [
            {"apiGroups": [group], "resources": [name], "verbs": ["get"]} for group, name in rules
        ]
        named = {"metadata": {"name": self.name}}
        self.server.call("POST", f"{RBAC}/clusterroles", named | {"rules": granted})
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": self.name},
            "subjects": [{"kind": "User", "name": self.name}],
        }
        self.server.call("POST", f"{RBAC}/clusterrolebindings", named | binding)
        config = self.server.config()
        config["users"][0]["user"]["as"] = self.name
        (folder / "config").write_text(json.dumps(config))
        return folder / "config"
