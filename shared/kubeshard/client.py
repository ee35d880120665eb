"""Live requests for any kind, as plain dictionaries. Writes are fenced by the key's lease."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kubeshard.attempt import Attempt
from kubeshard.errors import ApiError
from kubeshard.expectations import CREATING, UPDATING, version_to_await
from kubeshard.kube.cluster import JSON, MERGE_PATCH, Cluster, metadata_only
from kubeshard.kube.discovery import Served
from kubeshard.resource import Resource, decode_head, full_name_in
from kubeshard.selector import canonical
from kubeshard.writes import STRICT, Write, create_timeout, send_all

Kind = type[Resource] | Served
Manifest = dict[str, Any]


class Client:
    """A kind is a view's class, or what `find` returns. A name is `namespace/name`."""

    def __init__(self, attempt: Attempt, cluster: Cluster) -> None:
        self._attempt = attempt
        self._cluster = cluster

    def find(self, group: str, plural: str, version: str = "") -> Served:
        """In the preferred version by default. Raises an `ApiError` with reason `NotServed`."""
        with self._attempt.waiting_on(self._cluster.name):
            return self._cluster.discovery.find_plural(group, plural, version)

    def get(self, kind: Kind, name: str) -> Manifest | None:
        """None only if the kind is served and has no such object."""
        try:
            with self._attempt.waiting_on(self._cluster.name):
                require_namespace(served := self._served(kind), name)
                body = self._cluster.get(served.item(name))
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return None
        return msgspec.json.decode(body, type=Manifest)

    def has_any(self, kind: Kind, namespace: str = "", selector: str = "") -> bool:
        query = {"labelSelector": canonical(selector)}
        with self._attempt.waiting_on(self._cluster.name):
            collection = self._served(kind).collection(namespace)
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
        with self._attempt.waiting_on(self._cluster.name):
            collection = self._served(kind).collection(namespace)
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

    def _served(self, kind: Kind) -> Served:
        if isinstance(kind, Served):
            return kind
        return self._cluster.discovery.find(kind.__api__, kind.__kind__)

    def _write(
        self, method: str, kind: Kind, name: str, body: Manifest, *, dry_run: bool = False
    ) -> None:
        attempt, cluster = self._attempt, self._cluster

        def send(timeout: float) -> str:
            path, namespace = served.item(name), name.rpartition("/")[0]
            answer = cluster.request(
                method,
                f"{served.collection(namespace) if method == 'POST' else path}?{STRICT}"
                f"&timeout={timeout:.3f}s{'&dryRun=All' if dry_run else ''}",
                {"apiVersion": served.api, "kind": served.kind} | body,
                content_type=MERGE_PATCH if method == "PATCH" else JSON,
                timeout=timeout,
            )
            if update:
                update.reply = answer
            return version_to_await(attempt, view, decode_head(answer)) if view else ""

        with attempt.waiting_on(cluster.name):
            served = self._served(kind)
            require_namespace(served, name)
            if method == "PATCH" and served.has_status and _is_only_status(body):
                raise TypeError(f"only `patch_status` can write the status of a {served.kind}")
            is_update = method != "POST" and not dry_run
            update = attempt.begin_update(cluster, served, name, body) if is_update else None
            view = None if dry_run else attempt.view_showing(cluster, served)
            timeout = create_timeout(attempt) if method == "POST" else float("inf")
            state = f"{CREATING} {timeout}" if method == "POST" else UPDATING
            send_all(attempt, view, [Write(name, state, send)], timeout, cluster)


def require_namespace(served: Served, name: str) -> None:
    """Without one, the API server would answer 404, as if there were no such object."""
    if served.namespaced and not name.rpartition("/")[0]:
        raise TypeError(f"a {served.kind} is named as namespace/name, and {name!r} is not")


def _is_only_status(patch: Manifest) -> bool:
    """The API server would accept such a patch and ignore it."""
    return patch.keys() - {"metadata", "apiVersion", "kind"} == {"status"} and (
        patch.get("metadata", {}).keys() <= {"name", "namespace", "uid", "resourceVersion"}
    )


def _refuse_views(value: object, *, within_list: bool = False) -> None:
    """A list is written whole, so a view's struct in it would erase what the view leaves out."""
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
