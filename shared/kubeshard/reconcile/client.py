"""Live requests for any kind, as plain dictionaries. Each write first checks the lease."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kubeshard.api.resource import Resource, decode_head, full_name_in
from kubeshard.api.selector import canonical
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import JSON, MERGE_PATCH, Cluster, metadata_only
from kubeshard.kube.discovery import APIResource
from kubeshard.reconcile.clusters import Clusters
from kubeshard.reconcile.expectations import NOTHING_TO_AWAIT, Expectations
from kubeshard.reconcile.outside import OutsideCalls
from kubeshard.reconcile.writer import STRICT, UPDATE, Write, Writer
from kubeshard.store.expectations.messages import Expectation

Kind = type[Resource] | APIResource
Manifest = dict[str, Any]


class Client:
    """A kind is a view's class, or what `find` returns. A name is `namespace/name`."""

    def __init__(
        self,
        cluster: Cluster,
        writer: Writer,
        expectations: Expectations,
        clusters: Clusters,
        outside: OutsideCalls,
    ) -> None:
        self._cluster = cluster
        self._writer = writer
        self._expectations = expectations
        self._clusters = clusters
        self._outside = outside

    def find(self, group: str, plural: str, version: str = "") -> APIResource:
        """In the preferred version by default. Raises an `ApiError` with reason `NotServed`."""
        with self._outside.waiting_on(self._cluster.name):
            return self._cluster.discovery.find_plural(group, plural, version)

    def get(self, kind: Kind, name: str) -> Manifest | None:
        """None only if the kind is served and has no such object."""
        try:
            with self._outside.waiting_on(self._cluster.name):
                require_namespace(api_resource := self._api_resource(kind), name)
                body = self._cluster.get(api_resource.item(name))
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return None
        return msgspec.json.decode(body, type=Manifest)

    def has_any(self, kind: Kind, namespace: str = "", selector: str = "") -> bool:
        query = {"labelSelector": canonical(selector)}
        with self._outside.waiting_on(self._cluster.name):
            collection = self._api_resource(kind).collection(namespace)
            pages = self._cluster.pages(collection, query, metadata_only("List"), size=1)
            return any(page.items for page in pages)

    def list(
        self,
        kind: Kind,
        selector: str = "",
        namespace: str = "",
        *,
        fields: str = "",
        whole: bool = True,
    ) -> Iterator[Manifest]:
        """Pages are fetched as they are needed. Without `whole`, only the metadata."""
        query = {"labelSelector": canonical(selector), "fieldSelector": fields}
        with self._outside.waiting_on(self._cluster.name):
            collection = self._api_resource(kind).collection(namespace)
            accept = JSON if whole else metadata_only("List")
            for page in self._cluster.pages(collection, query, accept):
                yield from map(msgspec.json.decode, page.items or ())

    def create(self, kind: Kind, manifest: Manifest) -> None:
        """The manifest needs a fixed name, so that a repeat cannot make a second object."""
        self._write("POST", kind, full_name_in(manifest), manifest)

    def replace(self, kind: Kind, manifest: Manifest) -> None:
        """Refused with `Conflict` unless the manifest's `resourceVersion` is the current one."""
        if not manifest["metadata"].get("resourceVersion"):
            raise TypeError("replace needs the metadata.resourceVersion that was read")
        _refuse_views(manifest, within_list=True)
        self._write("PUT", kind, full_name_in(manifest), manifest)

    def patch(self, kind: Kind, name: str, patch: Manifest, *, dry_run: bool = False) -> None:
        """A JSON merge patch. Put `resourceVersion` or `uid` in its metadata as a precondition."""
        _refuse_views(patch)
        self._write("PATCH", kind, name, patch, dry_run=dry_run)

    def _api_resource(self, kind: Kind) -> APIResource:
        if isinstance(kind, APIResource):
            return kind
        return self._cluster.discovery.find(kind.__api__, kind.__kind__)

    def _write(
        self, method: str, kind: Kind, name: str, body: Manifest, *, dry_run: bool = False
    ) -> None:
        cluster = self._cluster

        def send(timeout: float) -> Expectation:
            path, namespace = api_resource.item(name), name.rpartition("/")[0]
            answer = cluster.request(
                method,
                f"{api_resource.collection(namespace) if method == 'POST' else path}?{STRICT}"
                f"&timeout={timeout:.3f}s{'&dryRun=All' if dry_run else ''}",
                {"apiVersion": api_resource.api, "kind": api_resource.kind} | body,
                content_type=MERGE_PATCH if method == "PATCH" else JSON,
                timeout=timeout,
            )
            if update:
                update.reply = answer
            return (
                self._expectations.to_show(view, decode_head(answer)) if view else NOTHING_TO_AWAIT
            )

        with self._outside.waiting_on(cluster.name):
            api_resource = self._api_resource(kind)
            require_namespace(api_resource, name)
            if method == "PATCH" and api_resource.has_status and _is_only_status(body):
                raise TypeError(
                    f"only `patch_status` can write the status of a {api_resource.kind}"
                )
            is_update = method != "POST" and not dry_run
            update = (
                self._writer.begin_update(cluster, api_resource, name, body) if is_update else None
            )
            # The next pass waits for the cache to show this write only if the kind is the
            # controller's own or one that it owns.
            views = [] if dry_run else self._clusters.views_showing(cluster, api_resource)
            view = next((each for each in views if each.written or each.owned), None)
            pending = self._writer.create if method == "POST" else UPDATE
            written = "" if dry_run else api_resource.kind, body if is_update else None
            self._writer.send_all(cluster, view, [Write(name, pending, send, *written)])


def require_namespace(api_resource: APIResource, name: str) -> None:
    """Without one, the API server would answer 404, as if there were no such object."""
    if api_resource.namespaced and not name.rpartition("/")[0]:
        raise TypeError(f"a {api_resource.kind} is named as namespace/name, and {name!r} is not")


def _is_only_status(patch: Manifest) -> bool:
    """Whether the patch sets only `status`, which the main resource would silently ignore."""
    return patch.keys() - {"metadata", "apiVersion", "kind"} == {"status"} and (
        patch.get("metadata", {}).keys() <= {"name", "namespace", "uid", "resourceVersion"}
    )


def _refuse_views(value: object, *, within_list: bool = False) -> None:
    """Raises if a view's struct is inside a list.

    A patch replaces a list whole, so the fields that the struct does not declare would be erased.
    """
    if isinstance(value, msgspec.Struct):
        if within_list:
            raise TypeError(
                f"a {type(value).__name__} holds only its declared fields, and writing it here "
                "would erase the others: use `ctx.patch`, or edit the dictionary from `get`"
            )
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        for each in value.values():
            _refuse_views(each, within_list=within_list)
    elif isinstance(value, list | tuple):
        for each in value:
            _refuse_views(each, within_list=True)
