"""The webhook of `kubeshard run` and of the pytest fixture, which leaves nothing behind.

A webhook that an API server cannot reach would block every write of its kind. So this first
registers a *probe*, an entry that matches only one dry-run request of our own, and sees whether
that request arrives.
"""

import secrets
import socket
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, suppress
from functools import cached_property
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from kubeshard.api.json_paths import Patch, value_at
from kubeshard.api.webhooks import Versions
from kubeshard.errors import ApiError, KubeshardError
from kubeshard.log import log
from kubeshard.manifests.webhook_address import Address
from kubeshard.manifests.webhooks import entry
from kubeshard.runtime.listening import listening_socket
from kubeshard.settings import Settings
from kubeshard.webhook.admission import Admission, read_request, refusal
from kubeshard.webhook.certificates import Generated, Source
from kubeshard.webhook.registration import Registration, collection_of
from kubeshard.webhook.service import Webhook

_PROBE, _PROBE_PATH = "probe.kubeshard.dev", "/probe"
_ARRIVED = "TheProbeHasArrived"
_IN_EFFECT_WITHIN = 30
_CONFIG_MAPS = {
    "operations": ["CREATE"],
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "resources": ["configmaps"],
}
_NO_CONVERTER = {"url": None, "service": None, "caBundle": None}


class TemporaryWebhook(Webhook):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # The name differs from a deployed webhook's. It is the same in the next run on this
        # machine, which therefore replaces whatever a killed run has left.
        controllers = sorted({hook.controller.name for hook in self.hooks})
        identity = repr((socket.gethostname(), controllers, sorted(settings.namespaces)))
        name = f"kubeshard-run-{sha256(identity.encode()).hexdigest()[:10]}"
        self.address = self.address._replace(name=name)
        self.reviewers[_PROBE_PATH] = _Probe()
        self._in_clusters = threading.Lock()
        """Held from before the first registration until the last is undone."""

    def stop(self) -> None:
        """Returns when nothing is registered, even if a function is stuck at a breakpoint."""
        super().stop()
        with self._in_clusters:
            pass

    def listen(self) -> socket.socket:
        if self.address.url:
            return super().listen()
        listener = listening_socket("127.0.0.1", 0)
        self.address = self.address._replace(url=f"https://127.0.0.1:{listener.getsockname()[1]}")
        return listener

    def certificates(self) -> Source:
        if self.settings.webhook_certificates:
            return super().certificates()
        return Generated(self.address)

    def maintain(self, certificates: Source) -> None:
        self.server.tls, ca_bundle = certificates.current()
        with self._in_clusters, ExitStack() as at_exit:
            for name, cluster in self.clusters.items():
                if self.stopping.is_set():
                    return
                registration = _TemporaryRegistration(
                    cluster, self.address, self.hooks, self.versions, self.settings.namespaces
                )
                at_exit.callback(registration.undo.close)
                try:
                    if not (self.settings.webhook_url or _is_on_this_machine(cluster.server())):
                        raise KubeshardError(
                            "the API server is on another machine. Set --webhook-url to where it "
                            "can call this one."
                        )
                    registration.register_if_reachable(ca_bundle)
                except KubeshardError as error:
                    registration.undo.close()
                    log.warning(f"the webhooks are not registered: {error}", cluster=name)
                else:
                    self.registrations[name] = registration
                    log.info("the webhooks are registered", cluster=name, url=self.address.url)
            self.is_ready = True
            super().maintain(certificates)

    def register(self, ca_bundle: bytes) -> None:
        """Keeps up only the clusters that have passed the probe."""
        for registration in self.registrations.values():
            self.refresh(registration, ca_bundle)


class _TemporaryRegistration(Registration):
    @cached_property
    def undo(self) -> ExitStack:
        """Closing it leaves the cluster as it was."""
        return ExitStack()

    def register_if_reachable(self, ca_bundle: bytes) -> None:
        """Returns when the API server is calling the webhooks, or raises."""
        kinds = [kind for kind, entries in self.entries.items() if entries]
        for kind in kinds:
            self._refuse_to_run_twice(kind)
        for kind in kinds or list(self.entries)[:1]:
            # An API server takes a moment to notice a configuration. The second probe shows when it
            # has noticed the real entries, and later their removal.
            first, second = self._new_probe(), self._new_probe()
            self.configure(kind, [first], ca_bundle)
            self.undo.callback(self._remove, kind, second)
            self._await_probe(first, is_registered=True)
            self.entries[kind].append(second)
            self.configure(kind, self.entries[kind], ca_bundle)
            self._await_probe(second, is_registered=True)
        self.refresh(ca_bundle)

    def _refuse_to_run_twice(self, kind: str) -> None:
        """Beside a deployed copy, a mutation that adds a prefix or an item would add it twice."""
        ours = {each["name"] for each in self.entries[kind]}
        for other in self.read(collection_of(kind))["items"]:
            name = other["metadata"]["name"]
            if name != self.address.configuration and any(
                each["name"] in ours and self._shares_a_namespace(each)
                for each in other.get("webhooks", ())
            ):
                raise KubeshardError(
                    f"the {kind} {name} already calls the same functions. To try yours, "
                    "choose --namespaces that it does not serve, or another cluster."
                )

    def _shares_a_namespace(self, other: Patch) -> bool:
        terms = value_at(other, ("namespaceSelector", "matchExpressions")) or ()
        theirs = {name for term in terms if term["operator"] == "In" for name in term["values"]}
        return not (theirs and self.namespaces and theirs.isdisjoint(self.namespaces))

    def keep_converting(self, versions: Versions, ca_bundle: bytes) -> None:
        """Borrows a CRD's conversion, unless a deployed webhook has it."""
        before = self.converter_of(versions)
        ours = self.address.client_config(versions.path)
        ours["caBundle"] = b64encode(ca_bundle).decode() or None
        if not before or _NO_CONVERTER | before == _NO_CONVERTER | ours:
            return
        url = before.get("url", "")
        if url and (url == ours["url"] or _is_on_this_machine(url)):  # a killed run has left it
            before = Address.of(Settings()).client_config(versions.path)
        elif before.pop("caBundle", None) and (url or self._exists(before["service"])):
            return
        self.patch_converter(versions, _NO_CONVERTER | ours)
        self.undo.callback(self._give_back, versions, _NO_CONVERTER | before)

    def _exists(self, service: Patch) -> bool:
        return bool(self.read("/api/v1/namespaces/{namespace}/services/{name}".format(**service)))

    def _give_back(self, versions: Versions, before: Patch) -> None:
        try:
            self.patch_converter(versions, before)
        except KubeshardError as error:
            log.error(f"{error} Apply the CRD again.", cluster=self.cluster.name)

    def _remove(self, kind: str, probe: Patch) -> None:
        try:
            self.cluster.request("DELETE", self.path_of(kind))
        except KubeshardError as error:
            remedy = f"kubectl delete {kind} {self.address.configuration}"
            log.error(f"{error} Remove the webhooks with: {remedy}", cluster=self.cluster.name)
            return
        with suppress(KubeshardError):  # keep answering until the API server has noticed
            self._await_probe(probe, is_registered=False)

    def _new_probe(self) -> Patch:
        return entry(_PROBE, self.address.client_config(_PROBE_PATH), _CONFIG_MAPS) | {
            "objectSelector": {"matchLabels": {_PROBE: secrets.token_hex(8)}},
            "timeoutSeconds": 5,
        }

    def _await_probe(self, probe: Patch, *, is_registered: bool) -> None:
        deadline = time.monotonic() + _IN_EFFECT_WITHIN
        while self._arrives(probe) != is_registered:
            if time.monotonic() > deadline:
                raise KubeshardError(f"a test request has not arrived in {_IN_EFFECT_WITHIN} s.")
            time.sleep(0.05)

    def _arrives(self, probe: Patch) -> bool:
        namespace = min(self.namespaces, default=self.cluster.namespace)
        labels = probe["objectSelector"]["matchLabels"]
        body = {"metadata": {"generateName": "kubeshard-probe-", "labels": labels}}
        try:
            self.cluster.request(
                "POST", f"/api/v1/namespaces/{namespace}/configmaps?dryRun=All", body
            )
        except ApiError as error:
            if f'failed calling webhook "{_PROBE}"' in str(error):
                cause = str(error).rpartition('": ')[2].rstrip(".")
                raise KubeshardError(
                    f"the API server cannot call {self.address.url} ({cause}). "
                    "Set --webhook-url to where it can."
                ) from None
            if error.code in (401, 404) or " cannot create " in str(error):
                raise
            return error.reason == _ARRIVED  # any other refusal is from another webhook
        return False


class _Probe:
    largest_review = Admission.largest_review

    async def review(self, body: bytes) -> tuple[str, bytes]:
        return "refused", refusal(read_request(body), 400, _ARRIVED, "this was only a test")


def _is_on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
