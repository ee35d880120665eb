"""What `ctx.client` and `ctx.api_client` share: a pass's requests for any kind in one cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from kubeshard.api.manifest import Manifest
from kubeshard.api.resource import Head, decode_head
from kubeshard.api.view import View
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import APIResource
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, Expectations
from kubeshard.reconcile.lease import Lease
from kubeshard.reconcile.outside import OutsideCalls
from kubeshard.reconcile.snapshot import Snapshot
from kubeshard.reconcile.writer import UPDATE, Write, Writer
from kubeshard.store.expectations.messages import DELETING, Expectation


class Target(NamedTuple):
    api_resource: APIResource
    full_name: str
    subresource: str = ""


class LiveRequests:
    def __init__(
        self,
        cluster: Cluster,
        snapshot: Snapshot,
        lease: Lease,
        writer: Writer,
        expectations: Expectations,
        clusters: Clusters,
        outside: OutsideCalls,
    ) -> None:
        self.cluster = cluster
        self.lease = lease
        self._snapshot = snapshot
        self._writer = writer
        self._expectations = expectations
        self._clusters = clusters
        self._outside = outside

    def waiting(self) -> AbstractContextManager[None]:
        """Wraps each call that waits for the cluster."""
        return self._outside.waiting_on(self.cluster.name)

    def awaited_views(self, api_resource: APIResource) -> list[View]:
        """The next pass waits for a write only if its kind is the controller's own, or is owned."""
        views = self._clusters.views_showing(self.cluster, api_resource)
        return [each for each in views if each.written or each.owned]

    def write(
        self,
        method: str,
        target: Target,
        body: Manifest,
        request: Callable[[float], bytes],
        *,
        dry_run: bool = False,
    ) -> bytes:
        """Checks the lease, stores the expectation, and then calls `request` with a timeout."""
        api_resource, name, subresource = target
        views = self.awaited_views(api_resource) if name and not dry_run else []
        kind, update, answer = api_resource.kind, None, b""
        if method == "DELETE" or subresource == "eviction":
            pending = Expectation(DELETING)
        elif method == "POST" and not subresource:
            pending = self._writer.create
        else:
            pending, kind = UPDATE, f"{kind}/{subresource}".removesuffix("/")
        returns_the_object = pending.state != DELETING and subresource in ("", "status")
        if pending is UPDATE and returns_the_object and not dry_run:
            update = self._writer.begin_update(self.cluster, api_resource, name, body)

        def send(timeout: float) -> Expectation:
            nonlocal answer
            answer = request(timeout)
            if update:
                update.reply = answer
            if not views:
                return NOTHING_TO_AWAIT
            live: Head | None = (
                decode_head(answer)
                if returns_the_object
                else self.cluster.read_head(api_resource.api, api_resource.kind, name)
            )
            if live:
                return self._expectations.to_show(views[0], live)
            return self._expectations.to_forget(self._snapshot.find(views, name))

        patch = body if pending is UPDATE else None
        write = Write(name, pending, send, "" if dry_run else kind, patch)
        self._writer.send_all(self.cluster, views[0] if views else None, [write])
        return answer
