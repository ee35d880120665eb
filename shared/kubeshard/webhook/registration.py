"""Tells one cluster to call the webhook, and which certificates to trust."""

from base64 import b64encode
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from kubeshard.api.json_paths import Patch, value_at
from kubeshard.api.resource import decode_head
from kubeshard.api.webhooks import Hook, Versions
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import APPLY_PATCH, MERGE_PATCH, Cluster
from kubeshard.log import log
from kubeshard.manifests.webhook_address import Address
from kubeshard.manifests.webhooks import GROUP, KINDS, entries_for

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

_MANAGER = "fieldManager=kubeshard-webhook"


def collection_of(kind: str) -> str:
    return f"/apis/{GROUP}/v1/{kind.lower()}s"


class Registration:
    """Building one raises `SetupError` for a function that cannot be registered."""

    def __init__(
        self,
        cluster: Cluster,
        address: Address,
        hooks: Iterable[Hook],
        versions: Iterable[Versions],
        namespaces: Collection[str],
    ) -> None:
        self.cluster, self.address, self.versions = cluster, address, list(versions)
        self.namespaces = namespaces
        self.entries: dict[str, list[Patch]] = {kind: [] for kind in KINDS.values()}
        for hook in hooks:
            self.entries[KINDS[hook.verb]] += entries_for(hook, address, namespaces)
        self._applied: dict[str, tuple[str, list[Patch]]] = {}
        """By kind, the resource version that our last write left, and the entries in it."""
        self._foreign: set[str] = set()

    def refresh(self, ca_bundle: bytes) -> None:
        """Writes only what is missing or outdated, or was changed by somebody else."""
        for kind, entries in self.entries.items():
            self.configure(kind, entries, ca_bundle)
        for versions in self.versions:
            self.keep_converting(versions, ca_bundle)

    def configure(self, kind: str, entries: list[Patch], ca_bundle: bytes) -> None:
        trust = {"caBundle": b64encode(ca_bundle).decode()} if ca_bundle else {}
        wanted = [each | {"clientConfig": each["clientConfig"] | trust} for each in entries]
        stored = self.read(self.path_of(kind))
        version = value_at(stored, ("metadata", "resourceVersion"))
        if self._applied.get(kind) == (version, wanted) or not (wanted or stored.get("webhooks")):
            return
        manifest = {
            "apiVersion": f"{GROUP}/v1",
            "kind": kind,
            "metadata": {"name": self.address.configuration},
            "webhooks": wanted,
        }
        path = f"{self.path_of(kind)}?{_MANAGER}&force=true"
        reply = self.cluster.request("PATCH", path, manifest, content_type=APPLY_PATCH)
        self._applied[kind] = decode_head(reply).metadata.resource_version, wanted

    def path_of(self, kind: str) -> str:
        return f"{collection_of(kind)}/{self.address.configuration}"

    def read(self, path: str) -> Patch:
        """Empty if there is no such object."""
        try:
            return msgspec.json.decode(self.cluster.get(path), type=Patch)
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return {}

    def converter_of(self, versions: Versions) -> Patch:
        """The CRD's `clientConfig`. It is empty if the CRD is missing, or has no conversion."""
        crd = self.read(f"{CRDS}/{versions.crd_name}")
        return value_at(crd, ("spec", "conversion", "webhook", "clientConfig")) or {}

    def patch_converter(self, versions: Versions, client_config: dict[str, Any]) -> None:
        patch = {"spec": {"conversion": {"webhook": {"clientConfig": client_config}}}}
        path = f"{CRDS}/{versions.crd_name}?{_MANAGER}"
        self.cluster.request("PATCH", path, patch, content_type=MERGE_PATCH)

    def keep_converting(self, versions: Versions, ca_bundle: bytes) -> None:
        """A CRD has one converter, however many installations use it. Its manifest says which."""
        stored, name = self.converter_of(versions), versions.crd_name
        trusted, wanted = stored.pop("caBundle", None), b64encode(ca_bundle).decode() or None
        if stored == self.address.client_config(versions.path):
            self._foreign.discard(name)
            if trusted != wanted:
                self.patch_converter(versions, {"caBundle": wanted})
        elif name not in self._foreign:
            self._foreign.add(name)
            log.warning(
                f"the CRD {name} does not name this webhook as its converter. Unless another "
                "installation converts it, apply what `kubeshard crds` prints with the same "
                "--webhook-name and --webhook-url.",
                cluster=self.cluster.name,
            )
