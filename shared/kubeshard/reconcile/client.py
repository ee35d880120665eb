"""Live requests for any kind, as plain dictionaries. Each write first checks the lease."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from kubeshard.api.json_paths import Path, leaf_paths, value_at
from kubeshard.api.manifest import Given, Manifest, as_manifest
from kubeshard.api.resource import Resource, full_name_in
from kubeshard.api.selector import canonical
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import JSON, MERGE_PATCH, metadata_only
from kubeshard.kube.discovery import APIResource
from kubeshard.reconcile.live_requests import LiveRequests, Target
from kubeshard.reconcile.merge_patch import Change
from kubeshard.reconcile.writer import STRICT, delete_options

Kind = type[Resource] | APIResource

_MOST_TRIES = 5
_NOT_OBJECTS = ("log", "exec", "attach", "portforward", "proxy")
_NAMES_THE_OBJECT = {"name", "namespace", "uid", "resourceVersion"}
_decode = msgspec.json.Decoder(Manifest).decode


class Client:
    """A kind is a view's class, or what `find` returns. A name is `namespace/name`."""

    def __init__(self, requests: LiveRequests) -> None:
        self._requests = requests
        self._cluster = requests.cluster

    def find(self, group: str, plural: str, version: str = "") -> APIResource:
        """In the preferred version by default. Raises an `ApiError` with reason `NotServed`."""
        with self._requests.waiting():
            return self._cluster.discovery.find_plural(group, plural, version)

    def get(self, kind: Kind, name: str, *, subresource: str = "") -> Manifest | None:
        """None only if the kind is served and has no such object."""
        try:
            with self._requests.waiting():
                return _decode(self._cluster.get(_path(self._target(kind, name, subresource))))
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return None

    def has_any(self, kind: Kind, namespace: str = "", selector: str = "") -> bool:
        query = {"labelSelector": canonical(selector)}
        with self._requests.waiting():
            collection = self._collection(kind, namespace)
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
        with self._requests.waiting():
            collection = self._collection(kind, namespace)
            accept = JSON if whole else metadata_only("List")
            for page in self._cluster.pages(collection, query, accept):
                yield from map(msgspec.json.decode, page.items or ())

    def create(self, kind: Kind, manifest: Given, *, subresource: str = "") -> Manifest:
        """The manifest needs a fixed name, so that a repeat cannot make a second object.

        For a subresource, such as a pod's `eviction`, that is the name of the object that has it.
        """
        body = as_manifest(manifest)
        with self._requests.waiting():
            return self._write("POST", self._target(kind, full_name_in(body), subresource), body)

    def replace(self, kind: Kind, manifest: Given, *, subresource: str = "") -> Manifest:
        """Refused with `Conflict` unless the manifest's `resourceVersion` is the current one."""
        _refuse_views(manifest, within_list=True)
        if not _has_version(body := as_manifest(manifest)):
            raise TypeError("replace needs the metadata.resourceVersion that was read")
        with self._requests.waiting():
            return self._write("PUT", self._target(kind, full_name_in(body), subresource), body)

    def patch(
        self,
        kind: Kind,
        name: str,
        patch: Manifest,
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Manifest:
        """A JSON merge patch. Put `resourceVersion` or `uid` in its metadata as a precondition.

        An item that stays in a list keeps the fields that the patch does not name. If the patch
        has a `resourceVersion`, its author has seen those fields, and lists are replaced whole.
        """
        if not isinstance(patch, dict):
            raise TypeError("a merge patch is a dictionary. Send others with `ctx.api_client()`.")
        _refuse_views(patch)
        patch = as_manifest(patch)
        with self._requests.waiting():
            target = self._target(kind, name, subresource)
            _refuse_ignored_fields(target, patch)
            lists = [] if _has_version(patch) else _lists_of_objects(patch)
            tries = 0
            while True:
                tries += 1
                body = self._with_unnamed_fields(target, patch, lists) if lists else patch
                try:
                    return self._write("PATCH", target, body, dry_run=dry_run)
                except ApiError as error:
                    if not lists or error.reason != "Conflict" or tries == _MOST_TRIES:
                        raise

    def delete(self, kind: Kind, name: str, *, uid: str = "") -> bool:
        """False if there is no such object, or if it does not have that `uid`."""
        try:
            with self._requests.waiting():
                self._write("DELETE", self._target(kind, name), delete_options(uid))
        except ApiError as error:
            if error.reason != "NotFound" and not (uid and error.reason == "Conflict"):
                raise
            return False
        return True

    def _api_resource(self, kind: Kind) -> APIResource:
        if isinstance(kind, APIResource):
            return kind
        return self._cluster.discovery.find(kind.__api__, kind.__kind__)

    def _collection(self, kind: Kind, namespace: str) -> str:
        api_resource = self._api_resource(kind)
        _refuse_namespace(api_resource, namespace)
        return api_resource.collection(namespace)

    def _target(self, kind: Kind, name: str, subresource: str = "") -> Target:
        if subresource in _NOT_OBJECTS:
            raise TypeError(f"`{subresource}` is a stream, and no object: use `ctx.api_client()`")
        if not re.fullmatch("[a-z]*", subresource):
            raise TypeError(f"{subresource!r} names no subresource")
        check_name(api_resource := self._api_resource(kind), name)
        return Target(api_resource, name, subresource)

    def _with_unnamed_fields(
        self, target: Target, patch: Manifest, lists: Sequence[Path]
    ) -> Manifest:
        """The patch with whole items in those lists, and the version from which they were taken."""
        # A dry run of an empty patch reads the object, and needs no permission beyond `patch`.
        path = f"{_path(target)}?dryRun=All"
        stored = _decode(self._cluster.request("PATCH", path, {}, content_type=MERGE_PATCH))
        change, body = Change(Resource.from_dict(stored), {}, status=False), as_manifest(patch)
        for each in lists:
            try:
                whole = change.list_against(value_at(stored, each), value_at(patch, each), each)
            except TypeError as error:
                raise TypeError(
                    f"{error} Or give the patch the object's resourceVersion."
                ) from None
            value_at(body, each[:-1])[each[-1]] = whole
        body.setdefault("metadata", {})["resourceVersion"] = stored["metadata"]["resourceVersion"]
        return body

    def _write(
        self, method: str, target: Target, body: Manifest, *, dry_run: bool = False
    ) -> Manifest:
        api_resource, name, subresource = target
        path, sent, query = _path(target), body, "&dryRun=All" if dry_run else ""
        if method != "DELETE":
            query += f"&{STRICT}"
            # A subresource may have a kind of its own, which the API server then fills in.
            if not subresource:
                sent = {"apiVersion": api_resource.api, "kind": api_resource.kind} | body
        if method == "POST" and not subresource:
            path = api_resource.collection(name.rpartition("/")[0])

        def request(timeout: float) -> bytes:
            return self._cluster.request(
                method,
                f"{path}?timeout={timeout:.3f}s{query}",
                sent,
                content_type=MERGE_PATCH if method == "PATCH" else JSON,
                timeout=timeout,
            )

        return _decode(self._requests.write(method, target, body, request, dry_run=dry_run))


def check_name(api_resource: APIResource, name: str) -> None:
    """Without its namespace, the API server would answer 404, as if there were no such object."""
    namespace = name.rpartition("/")[0]
    if api_resource.namespaced and not namespace:
        raise TypeError(f"a {api_resource.kind} is named as namespace/name, and {name!r} is not")
    _refuse_namespace(api_resource, namespace)


def _refuse_namespace(api_resource: APIResource, namespace: str) -> None:
    """Ignoring it would reach objects of the whole cluster, where the caller expects a limit."""
    if namespace and not api_resource.namespaced:
        raise TypeError(f"a {api_resource.kind} is in no namespace: leave out {namespace!r}")


def _path(target: Target) -> str:
    return f"{target.api_resource.item(target.full_name)}/{target.subresource}".removesuffix("/")


def _has_version(manifest: Manifest) -> bool:
    return bool(value_at(manifest, ("metadata", "resourceVersion")))


def _lists_of_objects(patch: Manifest) -> list[Path]:
    return [
        path
        for path in leaf_paths(patch)
        if isinstance(value := value_at(patch, path), list)
        and any(isinstance(item, dict) for item in value)
    ]


def _refuse_ignored_fields(target: Target, patch: Manifest) -> None:
    """Raises if the API server would drop a part of the patch without a word."""
    named = patch.keys() - {"apiVersion", "kind"}
    if (patch.get("metadata") or {}).keys() <= _NAMES_THE_OBJECT:
        named.discard("metadata")
    # An object that was read and edited has a status that its author does not mean to write.
    is_whole_object = _has_version(patch) and len(named) > 1
    kind = target.api_resource.kind
    if is_whole_object or not target.api_resource.has_status:
        return
    if not target.subresource and "status" in named:
        raise TypeError(
            f'only `patch_status` or `subresource="status"` can write the status of a {kind}'
        )
    if target.subresource == "status" and (others := named - {"status", "metadata"}):
        raise TypeError(f"the status of a {kind} is written apart from its {min(others)}")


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
