"""Starts webhook replicas with only the permissions that `kubeshard rbac` prints."""

import ssl
from base64 import b64decode
from contextlib import suppress
from http.client import HTTPSConnection
from pathlib import Path

from kubeshard.errors import ApiError
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.engine.webhooks.sites import GROUP
from tests.support.installation import Installation

SITES = str(Path(__file__).with_name("sites.py"))
CRD = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/sites.{GROUP}"
VALIDATING, MUTATING = (
    f"/apis/admissionregistration.k8s.io/v1/{verb}webhookconfigurations"
    for verb in ("validating", "mutating")
)


def refusal(server, method, path, body=None):
    """The error, or None if the request is accepted."""
    try:
        server.call(method, path, body)
    except ApiError as error:
        return error
    return None


def site(name, version="v2", metadata=None, **spec):
    head = {"apiVersion": f"{GROUP}/{version}", "kind": "Site"}
    return head | {"metadata": {"name": name, **(metadata or {})}, "spec": spec}


def sites_in(namespace, version="v2"):
    return f"/apis/{GROUP}/{version}/namespaces/{namespace}/sites"


def pod(name, **labels):
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"containers": [{"name": "main", "image": "app", "args": ["--kept"]}]},
    }


def registered(server):
    return [each for path in (VALIDATING, MUTATING) for each in server.call("GET", path)["items"]]


def remove_all(server):
    """The API server is shared, so this waits until it calls no webhook any more."""
    for path in (VALIDATING, MUTATING):
        server.call("DELETE", path)
    trial = "/api/v1/namespaces/default/pods?dryRun=All"
    wait_for(lambda: not refusal(server, "POST", trial, pod("trial")), "the webhooks to go")
    with suppress(ApiError):
        # Deleting a CRD lists its objects, which must not need the webhook that has gone.
        server.call("PATCH", CRD, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        for each in server.call("GET", f"/apis/{GROUP}/v2/sites")["items"]:
            path = f"{sites_in(each['metadata']['namespace'])}/{each['metadata']['name']}"
            server.call("PATCH", path, {"metadata": {"finalizers": None}})
        server.call("DELETE", CRD)
    wait_for(lambda: refusal(server, "GET", CRD), "the CRD to go")


class Rig(Installation):
    def __enter__(self):
        super().__enter__()
        self.callback(remove_all, self.server)
        self.port = reserved_port()
        self.settings = {
            "webhook_name": f"{self.namespace}/hooks",
            "webhook_url": f"https://127.0.0.1:{self.port}",
        }
        return self

    def __exit__(self, *error):
        for child in self.children:  # first, or they would register again
            child.kill()
        return super().__exit__(*error)

    def install(self):
        self.server.install_crds(self._printed("crds", SITES, self.settings))
        self._grant(self._printed("rbac", SITES, self.settings))

    def replica(self, controllers=SITES, **settings):
        given = {"webhook_port": self.port, "redis_url": "redis://127.0.0.1:1"}
        return self.launch("webhook", controllers, **given | self.settings | settings)

    def wait_until_in_effect(self):
        path = f"{sites_in(self.namespace)}?dryRun=All"

        def is_in_effect():
            error = refusal(self.server, "POST", path, site("trial", replicas=11))
            is_validated = error and error.reason == "TooLarge"
            return is_validated and "tier" in self.server.call("POST", path, site("trial"))["spec"]

        wait_for(is_in_effect, "the API server to call the webhooks")
        self.wait_until_converting()

    def wait_until_converting(self):
        path, trial = sites_in(self.namespace, "v1"), site("trial", "v1")
        wait_for(
            lambda: (
                not refusal(self.server, "POST", f"{path}?dryRun=All", trial)
                and not refusal(self.server, "GET", path)
            ),
            "the API server to serve the old version",
            timeout=90,  # its cache of that version backs off while there is no converter
        )

    def ca_bundle(self, path=VALIDATING):
        if path == CRD:
            webhook = self.server.call("GET", CRD)["spec"]["conversion"]["webhook"]
        else:
            webhook = self.server.call("GET", f"{path}/hooks.{self.namespace}")["webhooks"][0]
        return b64decode(webhook["clientConfig"]["caBundle"]).decode()

    def connect(self, port=None):
        """It trusts what the API server has been told to trust, and nothing else."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.ca_bundle())
        connection = HTTPSConnection("127.0.0.1", port or self.port, context=context, timeout=20)
        connection.connect()
        return connection
