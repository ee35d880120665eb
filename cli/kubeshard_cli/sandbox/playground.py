"""What the `kubeshard` fixture gives a test: a namespace, and its controllers running."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import yaml

from kubeshard.errors import ApiError
from kubeshard_cli.children import Child, stop_all
from kubeshard_cli.sandbox.api_server import LIMITED
from kubeshard_cli.sandbox.installation import Installation
from kubeshard_cli.sandbox.lifespans import write_controller_file
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for

Manifest = dict[str, Any]


class Playground(Installation):
    """A test's namespace.

    Name kinds as for kubectl. No kubelet, scheduler or garbage collector runs.
    """

    def __enter__(self) -> Self:
        super().__enter__()
        self.namespace = f"test-{uuid4().hex[:8]}"
        self.server.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self._applied: set[str] = set()
        self._webhooks = ExitStack()
        self._webhook_of: dict[tuple[str | Path, ...], Child] = {}
        return self

    def __exit__(self, *error: Any) -> bool | None:
        with self._webhooks:  # they go last, since deleting an object may need a conversion
            suppress = super().__exit__(*error)
            self._delete_applied()
        return suppress

    def _delete_applied(self) -> None:
        for path in self._applied:  # or the next test's controller would reconcile them
            for method, body in (("PATCH", {"metadata": {"finalizers": None}}), ("DELETE", None)):
                try:
                    self.server.call(method, path, body)
                except ApiError as api_error:
                    if api_error.code != 404:
                        raise

    def run(
        self,
        *controllers: str | Path,
        workers: int = 1,
        lifespans: Mapping[Callable[[], Any], object] | None = None,
        **settings: object,
    ) -> list[Child]:
        """Installs their CRDs, and starts them with only the permissions that they declare.

        `lifespans` has values for the workers to use in place of running those lifespans.
        """
        chosen = ",".join(map(str, controllers))
        if lifespans:
            chosen = str(write_controller_file(self.folder, chosen, lifespans))
        if earlier := self._webhook_of.get(controllers):  # two would overwrite each other's entries
            self.stop(earlier)
        if crds := self._printed("crds", chosen, settings):
            self.server.install_crds(crds)
        self._grant(roles := self._printed("rbac", chosen, settings))
        if "name: kubeshard-webhook" in roles:
            self._webhook_of[controllers] = self._serve_webhooks(chosen, settings)
        self._grant(
            self._printed("rbac", chosen, settings, "--for-hub") if "hub" in settings else ""
        )
        children = self.start_all(chosen, workers, **settings)
        for line in children[0].output().splitlines():
            if "has no field" in line:
                raise AssertionError(json.loads(line)["event"])
        return children

    def apply(self, manifest: Manifest | str | Path) -> None:
        """A dictionary, YAML text or a YAML file, into the test's namespace."""
        text = manifest.read_text("utf-8-sig") if isinstance(manifest, Path) else manifest
        for each in [text] if isinstance(text, dict) else filter(None, yaml.safe_load_all(text)):
            namespace = each["metadata"].get("namespace") or self.namespace
            self.server.kubectl(
                "apply", "-n", namespace, "--filename=-", stdin=json.dumps(each, default=str)
            )
            api_resource = self.server.cluster.discovery.find(each["apiVersion"], each["kind"])
            self._applied.add(api_resource.item(f"{namespace}/{each['metadata']['name']}"))

    def get(self, kind: str, name: str) -> Manifest | None:
        try:
            return dict(self.server.call("GET", self._path(kind, name)))
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def patch(self, kind: str, name: str, **fields: object) -> None:
        """A merge patch. `status=` plays the part of the kind's own controller."""
        if (status := fields.pop("status", None)) is not None:
            self.server.call("PATCH", f"{self._path(kind, name)}/status", {"status": status})
        if fields:
            self.server.call("PATCH", self._path(kind, name), fields)

    def delete(self, kind: str, name: str) -> None:
        self.server.call("DELETE", self._path(kind, name))

    def events(self) -> list[str]:
        """`<type> <reason> <message>`. They are sent in the background, so wait for them."""
        items = self.server.call("GET", f"/api/v1/namespaces/{self.namespace}/events")["items"]
        return ["{type} {reason} {message}".format(**event) for event in items]

    wait_for = staticmethod(wait_for)

    def _serve_webhooks(self, chosen: str, settings: dict[str, object]) -> Child:
        sandbox, port = self._webhooks.enter_context(Sandbox()), reserved_port()
        sandbox.variables = self.variables
        own = {
            "kubeconfig": self.server.kubeconfig,  # the test request needs more than the roles
            "http_host": "127.0.0.1",
            "http_port": port,
        }
        child = sandbox.kubeshard("webhook", "--temporary", controllers=chosen, **settings | own)
        child.port = port
        self._webhooks.callback(stop_all, [child])
        self.children.append(child)
        self.wait_until_ready(child)
        if "are not registered" in child.output():
            raise AssertionError(child.output())
        return child

    def _path(self, kind: str, name: str) -> str:
        return self.server.cluster.discovery.find_as_typed(kind).item(f"{self.namespace}/{name}")

    def _printed(self, command: str, chosen: str, settings: dict[str, object], *flags: str) -> str:
        child = self.kubeshard(command, *flags, controllers=chosen, **settings)
        if child.process.wait():
            raise AssertionError(child.output())
        return child.output()

    def _grant(self, roles: str) -> None:
        documents = list(filter(None, yaml.safe_load_all(roles)))
        for role in [each for each in documents if each["kind"] != "Namespace"]:
            role["metadata"]["name"] += f"-{self.namespace}"
            reference = {"kind": role["kind"], "name": role["metadata"]["name"]}
            binding = {"roleRef": reference, "subjects": [{"kind": "User", "name": LIMITED}]}
            head = {"apiVersion": role["apiVersion"], "kind": f"{role['kind']}Binding"}
            documents.append(head | {"metadata": role["metadata"]} | binding)
            api_resource = self.server.cluster.discovery.find(head["apiVersion"], head["kind"])
            self._applied.add(
                api_resource.item(f"{role['metadata'].get('namespace', '')}/{reference['name']}")
            )
        if documents:
            self.server.kubectl(
                "apply", "--filename=-", stdin="\n".join(map(json.dumps, documents))
            )
