"""The webhook of `kubeshard run` and of the pytest fixture, which leaves nothing behind.

A webhook that an API server cannot reach would block every write of its kind. So this first
registers a *probe*, an entry that matches only one dry-run request of our own, and sees whether
that request arrives.
"""

import secrets
import socket
import time
from base64 import b64encode
from contextlib import ExitStack, suppress
from hashlib import sha256
from ipaddress import ip_address
from urllib.parse import urlsplit

from kubeshard.api.json_paths import Patch
from kubeshard.api.webhooks import Versions
from kubeshard.errors import ApiError, KubeshardError
from kubeshard.kube.cluster import Cluster
from kubeshard.log import log
from kubeshard.manifests.webhooks import entry
from kubeshard.runtime.listening import listening_socket
from kubeshard.settings import Settings
from kubeshard.webhook.admission import Admission, read_request, refusal
from kubeshard.webhook.certificates import Generated, Source
from kubeshard.webhook.registration import Registration
from kubeshard.webhook.service import Webhook

_PROBE = "probe.kubeshard.dev"
_ARRIVED = "TheProbeHasArrived"
_IN_EFFECT_WITHIN = 30
_CONFIG_MAPS = {
    "operations": ["CREATE"],
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "resources": ["configmaps"],
}


class TemporaryWebhook(Webhook):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # The name differs from a deployed webhook's. It is the same in the next run on this
        # machine, which therefore replaces whatever a killed run has left.
        controllers = sorted({hook.controller.name for hook in self.hooks})
        identity = (
            socket.gethostname(),
            self.address[:2],
            controllers,
            sorted(settings.namespaces),
        )
        digest = sha256(repr(identity).encode()).hexdigest()[:10]
        self.address = self.address._replace(name=f"kubeshard-run-{digest}")
        self._token = secrets.token_hex(8)
        self.reviewers[f"/{self._token}"] = _Probe()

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

    def registration_for(self, cluster: Cluster) -> Registration:
        namespaces = self.settings.namespaces
        return Registration(cluster, self.address, self.hooks, self.versions, namespaces)

    def maintain(self, certificates: Source) -> None:
        self.server.tls, ca_bundle = certificates.current()
        with ExitStack() as registered:
            for name, cluster in self.clusters.items():
                registration = self.registration_for(cluster)
                try:
                    with ExitStack() as undo:
                        self._register_if_reachable(registration, ca_bundle, undo)
                        registered.push(undo.pop_all())
                except KubeshardError as error:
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

    def _register_if_reachable(
        self, registration: Registration, ca_bundle: bytes, undo: ExitStack
    ) -> None:
        if not (self.settings.webhook_url or _is_on_this_machine(registration.cluster)):
            raise KubeshardError(
                "the API server is on another machine. Set --webhook-url to where it can call "
                "this one."
            )
        probe = entry(_PROBE, self.address.client_config(f"/{self._token}"), _CONFIG_MAPS) | {
            "objectSelector": {"matchLabels": {_PROBE: self._token}},
            "timeoutSeconds": 5,
        }
        kinds = [kind for kind, entries in registration.entries.items() if entries]
        for kind in kinds or list(registration.entries)[:1]:
            # An API server takes a moment to notice a configuration. Each step has a probe of its
            # own, which shows when it has.
            alone, beside = (self._probe_for(probe, f"{kind}-{step}") for step in ("try", "use"))
            registration.configure(kind, [alone], ca_bundle)
            undo.callback(self._remove, registration, kind, beside)
            self._await_probe(registration.cluster, alone, is_registered=True)
            registration.entries[kind].append(beside)
            registration.configure(kind, registration.entries[kind], ca_bundle)
            self._await_probe(registration.cluster, beside, is_registered=True)
        for versions in self.versions:
            self._take_over_conversion(registration, versions, ca_bundle, undo)

    def _take_over_conversion(
        self, registration: Registration, versions: Versions, ca_bundle: bytes, undo: ExitStack
    ) -> None:
        before = registration.converter_of(versions)
        if before and not {"service", "caBundle"} <= before.keys():  # or a deployed one converts
            nothing = dict.fromkeys(("url", "service", "caBundle"))
            ours = self.address.client_config(versions.path)
            trust = {"caBundle": b64encode(ca_bundle).decode()}
            registration.patch_converter(versions, nothing | ours | trust)
            undo.callback(self._give_back, registration, versions, nothing | before)

    def _give_back(self, registration: Registration, versions: Versions, before: Patch) -> None:
        try:
            registration.patch_converter(versions, before)
        except KubeshardError as error:
            log.error(f"{error} Apply the CRD again.", cluster=registration.cluster.name)

    def _remove(self, registration: Registration, kind: str, probe: Patch) -> None:
        cluster = registration.cluster
        try:
            cluster.request("DELETE", registration.path_of(kind), timeout=5)
        except KubeshardError as error:
            remedy = f"kubectl delete {kind} {self.address.configuration}"
            log.error(f"{error} Remove the webhooks with: {remedy}", cluster=cluster.name)
            return
        with suppress(KubeshardError):  # keep answering until the API server has noticed
            self._await_probe(cluster, probe, is_registered=False)

    def _probe_for(self, probe: Patch, step: str) -> Patch:
        return probe | {"objectSelector": {"matchLabels": {_PROBE: f"{self._token}-{step}"}}}

    def _await_probe(self, cluster: Cluster, probe: Patch, *, is_registered: bool) -> None:
        namespace = min(self.settings.namespaces, default=cluster.namespace)
        path = f"/api/v1/namespaces/{namespace}/configmaps?dryRun=All"
        labels = probe["objectSelector"]["matchLabels"]
        body = {"metadata": {"generateName": "kubeshard-probe-", "labels": labels}}
        deadline = time.monotonic() + _IN_EFFECT_WITHIN
        while time.monotonic() < deadline:
            has_arrived = False
            try:
                cluster.request("POST", path, body, timeout=10)
            except ApiError as error:
                if f'failed calling webhook "{_PROBE}"' in str(error):
                    cause = str(error).rpartition('": ')[2]
                    raise KubeshardError(
                        f"the API server cannot call {self.address.url} ({cause.rstrip('.')}). "
                        "Set --webhook-url to where it can."
                    ) from None
                if error.code == 403:
                    raise
                # Any other refusal is from another webhook, which was called before the probe.
                has_arrived = error.reason == _ARRIVED
            if has_arrived == is_registered:
                return
            time.sleep(0.02)
        raise KubeshardError(f"a test request has not arrived within {_IN_EFFECT_WITHIN} s.")


class _Probe:
    largest_review = Admission.largest_review

    async def review(self, body: bytes) -> tuple[str, bytes]:
        return "refused", refusal(read_request(body), 400, _ARRIVED, "this was only a test")


def _is_on_this_machine(cluster: Cluster) -> bool:
    host = urlsplit(cluster.server()).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
