"""The life of a webhook process: serve reviews, and keep certificates and registrations current.

It needs no Redis. Once it has a certificate, it also goes on answering without any API server.
"""

import asyncio
import os
import socket
import threading
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path

import uvloop

from kubeshard.api.webhooks import hooks_of, versions_of
from kubeshard.errors import KubeshardError, SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.fleet import Fleet
from kubeshard.kube.kubeconfig import IN_CLUSTER, own_cluster
from kubeshard.log import RecurringErrors, log
from kubeshard.manifests.webhook_address import Address
from kubeshard.runtime.health import serve_health
from kubeshard.runtime.listening import listening_socket
from kubeshard.runtime.loading import load_controllers
from kubeshard.settings import Settings
from kubeshard.webhook.admission import Admission
from kubeshard.webhook.certificates import Mounted, Shared, Source
from kubeshard.webhook.conversion import Conversion
from kubeshard.webhook.registration import Registration
from kubeshard.webhook.server import Reviewer, Server

REFRESH_EVERY = 10.0

_RETRY_START_EVERY = 1
_REGISTER_WITHIN = 5
_REQUEST_TIMEOUT = 10


class Webhook:
    """Building one raises `SetupError` for a bad setting, and contacts no cluster."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        controllers = load_controllers(settings.controllers)
        self.hooks, self.versions = hooks_of(controllers), versions_of(controllers)
        self.reviewers: dict[str, Reviewer] = {hook.path: Admission(hook) for hook in self.hooks}
        self.reviewers |= {each.path: Conversion(each) for each in self.versions}
        if not self.reviewers:
            raise SetupError(
                "the chosen controllers have no webhook: register a function with `validate`, "
                "`mutate` or `convert`, or give a bundled controller --validate-specs=true"
            )
        self.recurring_errors = RecurringErrors()
        self.clusters = Fleet(settings, self.recurring_errors)
        self.clusters.prepare_each(_limit_waiting)
        self.address = Address.of(settings)
        self.server = Server(self.reviewers)
        self.stopping = threading.Event()
        self.is_ready = False
        self.registrations: dict[str, Registration] = {}
        self._refreshes: dict[str, Future[None]] = {}

    def run(self) -> None:
        """Returns after `stop`."""
        settings = self.settings
        with ExitStack() as stack:
            listener = stack.enter_context(self.listen())
            certificates = self.certificates()
            if settings.http_port is not None:
                checks = {"/healthz": lambda: None, "/readyz": self._unready}
                problems = self.recurring_errors.for_status
                health = serve_health(settings.http_host, settings.http_port, checks, {}, problems)
                stack.callback(health.shutdown)
            uvloop.run(self._serve(listener, certificates))
        log.info("webhook stopped")

    def stop(self) -> None:
        self.stopping.set()

    def listen(self) -> socket.socket:
        if not self.address.url and (self.clusters.folder or len(self.clusters) > 1):
            raise SetupError(
                "other clusters cannot reach a Service in this one: "
                "set --webhook-url to an address that their API servers can call"
            )
        host, port = self.settings.http_host, self.settings.webhook_port
        try:
            return listening_socket(host, port)
        except OSError as error:
            raise SetupError(
                f"cannot listen on {host}:{port} ({error.strerror}): choose another --webhook-port"
            ) from None

    def certificates(self) -> Source:
        if folder := self.settings.webhook_certificates:
            mounted = Mounted(Path(folder))
            mounted.current()  # so that a wrong folder stops the start
            return mounted
        return Shared(self.address, self._home())

    def _registration_for(self, cluster: Cluster) -> Registration:
        # The pod's own cluster calls the Service, even if other clusters need the URL.
        address = self.address._replace(url="") if cluster.name == IN_CLUSTER else self.address
        return Registration(cluster, address, self.hooks, self.versions, self.settings.namespaces)

    def maintain(self, certificates: Source) -> None:
        """Runs beside the server, which stops when this returns."""
        while not self.stopping.is_set():
            try:
                self.server.tls, ca_bundle = certificates.current()
            except KubeshardError as error:
                self.recurring_errors.report_in_status("certificates", error)
            else:
                self.recurring_errors.clear("certificates")
                self.register(ca_bundle)
                if not self.is_ready:
                    log.info("webhook started", webhooks=list(self.reviewers))
                self.is_ready = True
            self.stopping.wait(REFRESH_EVERY if self.is_ready else _RETRY_START_EVERY)

    async def _serve(self, listener: socket.socket, certificates: Source) -> None:
        async with self.server.serving(listener):
            await asyncio.to_thread(self.maintain, certificates)

    def register(self, ca_bundle: bytes) -> None:
        """Each cluster has a thread of its own, so that one which hangs delays no other."""
        self.clusters.rescan()
        for name in self.registrations.keys() - self.clusters.keys():
            del self.registrations[name]
            self.recurring_errors.forget(("cluster", name))
        for name, cluster in self.clusters.items():
            if name not in self.registrations or self.registrations[name].cluster is not cluster:
                self.registrations[name] = self._registration_for(cluster)
            if last := self._refreshes.get(name):
                if not last.done():
                    continue
                last.result()  # a bug on that thread ends the process
            registration = self.registrations[name]
            self._refreshes[name] = cluster.senders.submit(self.refresh, registration, ca_bundle)
        wait(self._refreshes.values(), _REGISTER_WITHIN)

    def refresh(self, registration: Registration, ca_bundle: bytes) -> None:
        name = registration.cluster.name
        try:
            registration.refresh(ca_bundle)
        except KubeshardError as error:
            self.recurring_errors.report_in_status(("cluster", name), error, cluster=name)
        else:
            self.recurring_errors.clear(("cluster", name), cluster=name)

    def _home(self) -> Cluster:
        """The cluster that holds the Secret."""
        if IN_CLUSTER in self.clusters:
            return self.clusters[IN_CLUSTER]
        if self.clusters.folder and "KUBERNETES_SERVICE_HOST" in os.environ:
            _limit_waiting(own := own_cluster())
            return own
        if not self.clusters:
            raise SetupError(f"{self.clusters.folder} has no cluster to keep the certificates in")
        return self.clusters[min(self.clusters)]

    def _unready(self) -> str | None:
        if self.stopping.is_set():
            return "stopping"
        if self.is_ready:
            return None
        return " ".join(self.recurring_errors.for_status()) or "starting"


def _limit_waiting(cluster: Cluster) -> None:
    """A cluster that hangs must not delay the process's stop for long."""
    cluster.timeout = _REQUEST_TIMEOUT
