"""Real Helm, and a stand-in for the kubelet that starts what the chart has deployed."""

import json
import subprocess
from base64 import b64decode

import yaml

from kubeshard_cli.children import KUBESHARD
from kubeshard_cli.sandbox.install import servers
from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_listening
from tests.support.servers import ROOT

CHART = ROOT / "helm"


def tool(name):
    return servers(("kubernetes-helm=4.2.0", "prometheus=2.34.0")) / name


def helm(*arguments, values=None, server=None):
    target = f"--kubeconfig={server.kubeconfig if server else '/dev/null'}"
    given = [CHART, "--values=-"] if values is not None else []
    return subprocess.run(
        [tool("helm"), *arguments, *given, target],
        input=json.dumps(values),
        capture_output=True,
        text=True,
    )


def render(*flags, **values):
    flags = ("--namespace=ops", "--kube-version=1.34.3", *flags)
    result = helm("template", "ks", *flags, values=values)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def grants(manifests):
    """Each as (account, namespace, group, resource, verb)."""
    return {
        (role, each["metadata"].get("namespace", ""), group, resource, verb)
        for each in manifests
        if each["kind"] in ("Role", "ClusterRole")
        for role in ["producer" if "producer" in each["metadata"]["name"] else "worker"]
        for rule in each["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


class Release:
    def __init__(self, site, namespace, name="kubeshard"):
        self.site, self.server, self.namespace, self.name = site, site.server, namespace, name
        self._redis_port = reserved_port()

    def helm(self, verb, values=None):
        result = helm(
            verb, self.name, f"--namespace={self.namespace}", values=values, server=self.server
        )
        assert (result.returncode, result.stderr) == (0, "")  # Pod Security warns there

    def get(self, kind, name):
        return json.loads(
            self.server.kubectl("get", kind, name, "-n", self.namespace, "-o", "json")
        )

    def start(self, component, api_port=0, **more):
        """With the pod's own arguments, variables, files and account. Only addresses differ."""
        pod = self.get("deployment", f"{self.name}-{component}")["spec"]["template"]["spec"]
        [container], root, port = pod["containers"], self.site.folder / component, reserved_port()

        def here(text):
            text = text.replace(f"{self.name}-valkey:6379", f"127.0.0.1:{self._redis_port}")
            return text.replace("/etc/", f"{root}/etc/")

        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            (folder := root / mount["mountPath"][1:]).mkdir(parents=True, exist_ok=True)
            for name, content in self._files(volumes[mount["name"]]).items():
                (folder / name).write_text(content)
        arguments = list(map(here, container["args"]))
        if component == "valkey":
            program = self.site.programs / container["command"][0]
            address = ("--port", str(port := self._redis_port), "--bind", "127.0.0.1")
            child = self.site.start(component, program, *arguments, *address)
        else:
            variables = {each["name"]: here(self._value(each)) for each in container["env"]}
            for source in container.get("envFrom", ()):
                variables |= self._secret(source["secretRef"]["name"])
            variables |= {"KUBESHARD_HTTP_PORT": str(port), "KUBESHARD_DASHBOARD_PORT": str(port)}
            if account := pod.get("serviceAccountName"):
                config = self.server.config(port=api_port, name="in-cluster")
                token = self.server.kubectl("create", "token", account, "-n", self.namespace)
                config["users"][0]["user"] = {"token": token}
                variables["KUBECONFIG"] = self.site.write_kubeconfig(config)
            self.site.variables = variables | {
                "KUBESHARD_HTTP_HOST": "127.0.0.1",
                "KUBESHARD_DASHBOARD_HOST": "127.0.0.1",
                **more,
            }
            child = self.site.start(component, *KUBESHARD, *arguments)
            self.site.children.append(child)
        child.port = port
        wait_until_listening(child, component, port)
        return child

    def _secret(self, name):
        return {
            key: b64decode(value).decode()
            for key, value in self.get("secret", name)["data"].items()
        }

    def _value(self, variable):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            return self._secret(reference["name"])[reference["key"]]
        return variable.get("value", "")

    def _files(self, volume):
        if "secret" in volume:
            return self._secret(volume["secret"]["secretName"])
        return (
            self.get("configmap", volume["configMap"]["name"])["data"]
            if "configMap" in volume
            else {}
        )
