"""A cluster that keeps its objects in memory.

It stores, merges and deletes objects, and checks the preconditions of a write. It knows no schemas,
so it neither validates an object nor fills in defaults.
"""

import itertools
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, cast
from urllib.parse import parse_qsl
from uuid import uuid4

import msgspec

from kubeshard.api.applied import MANAGER, with_encoded_data
from kubeshard.api.builtin_kinds import is_cluster_scoped
from kubeshard.api.json_paths import merged, value_at
from kubeshard.api.resource import Resource, full_name_in
from kubeshard.api.selector import Selector
from kubeshard.api.shapes import to_json
from kubeshard.api.text_values import encode_json
from kubeshard.api.view import is_of_secrets
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import APPLY_PATCH, JSON, Answer, Cluster
from kubeshard.kube.paths import ResourcePath, parse_path
from kubeshard.kube.transport import Connection

Manifest = dict[str, Any]


class MemoryCluster(Cluster):
    def __init__(self, name: str) -> None:
        super().__init__(name, _no_endpoint)
        self._kinds: dict[tuple[str, str], type[Resource]] = {}
        """By API version and plural."""
        self._objects: dict[tuple[str, str], dict[str, Manifest]] = {}
        """By API version and kind, and then by full name."""
        self._versions = itertools.count(2)  # as in etcd, no object has the version 1
        self._lock = threading.Lock()  # a pass sends its creates from several threads
        self.merge_patches: list[tuple[str, Manifest]] = []
        """Each with its subresource."""

    def serve(self, resource: type[Resource]) -> None:
        if (
            hasattr(resource, "__api__")
            and (resource.__api__, resource.__plural__) not in self._kinds
        ):
            self._kinds[resource.__api__, resource.__plural__] = resource
            self.discovery.forget(resource.__api__)

    def objects_of(self, api: str, kind: str) -> dict[str, Manifest]:
        return self._objects.setdefault((api, kind), {})

    def is_namespaced(self, resource: type[Resource]) -> bool:
        """A view need not say so, and then the objects that a test has added decide."""
        if names := self.objects_of(resource.__api__, resource.__kind__):
            return any("/" in name for name in names)
        return resource.__namespaced__ and not is_cluster_scoped(
            resource.__api__, resource.__kind__
        )

    def store(self, resource: type[Resource], manifest: Manifest) -> Manifest:
        """Adds or replaces an object, with a UID and a new version as a server would give it."""
        metadata = {"uid": str(uuid4())} | manifest["metadata"]
        metadata["resourceVersion"] = str(next(self._versions))
        head = {"apiVersion": resource.__api__, "kind": resource.__kind__}
        obj = manifest | head | {"metadata": metadata}
        if is_of_secrets(resource) and "stringData" in obj:
            obj = with_encoded_data(obj)
        self.objects_of(resource.__api__, resource.__kind__)[full_name_in(obj)] = obj
        return obj

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float | None = None,
        most_bytes: int | None = None,
    ) -> bytes:
        path, _, query = path.partition("?")
        if (target := parse_path(path)) is None:
            return msgspec.json.encode(self._discover(path))
        sent = msgspec.json.decode(encode_json(body))
        verb = "APPLY" if content_type == APPLY_PATCH else method
        with self._lock:
            return msgspec.json.encode(self._answer(verb, target, dict(parse_qsl(query)), sent))

    def exchange(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        timeout: float | None,
        *,
        stream: bool = False,
    ) -> Answer:
        sent = msgspec.json.decode(body or b"{}")
        if stream or not isinstance(sent, dict):
            raise TypeError(
                "a cluster in memory has no logs, exec, watches or JSON patches: "
                "use the `kubeshard` fixture, or replace that call in the test"
            )
        if target := parse_path(path):
            group, _, version = target.api.rpartition("/")
            self.discovery.find_plural(group, target.plural, version)
        answer = self.request(method, path, sent, content_type=headers.get("Content-Type", JSON))
        return Answer(cast("Connection", None), answer, 200, {b"content-type": JSON.encode()})

    def _answer(self, verb: str, target: ResourcePath, query: dict[str, str], sent: Any) -> Any:
        if target.subresource == "eviction":
            self._answer("DELETE", target._replace(subresource=""), query, {})
            return {"kind": "Status", "status": "Success"}
        if target.subresource == "scale":
            return self._scale(verb, target._replace(subresource=""), query, sent)
        if target.subresource not in ("", "status"):
            self._refuse(404, "NotServed", f"a cluster in memory has no {target.subresource}.")
        resource = self._kinds[target.api, target.plural]
        objects = self.objects_of(target.api, resource.__kind__)
        if verb == "GET" and not target.name:
            return {
                "metadata": {"resourceVersion": "1"},
                "items": [*_chosen(objects, target, query)],
            }
        if verb == "POST" and target.namespace:
            sent["metadata"].setdefault("namespace", target.namespace)
        name = f"{target.namespace}/{target.name or sent['metadata']['name']}".removeprefix("/")
        old = objects.get(name)
        if old is None and verb not in ("POST", "APPLY"):
            self._refuse(404, "NotFound", f"{resource.__kind__} {name} does not exist.")
        if old is not None and verb == "POST":
            self._refuse(409, "AlreadyExists", f"{resource.__kind__} {name} exists already.")
        if verb == "GET":
            return old
        given = sent.get("preconditions" if verb == "DELETE" else "metadata", {})
        for field in ("uid", "resourceVersion"):
            if old and given.get(field) not in (None, old["metadata"][field]):
                self._refuse(409, "Conflict", f"{resource.__kind__} {name} has another {field}.")
        new = self._written(verb, target, old or {}, sent)
        if "dryRun" in query or new == old:
            return new
        stored = self.store(resource, new)
        if new["metadata"].get("deletionTimestamp") and not new["metadata"].get("finalizers"):
            del objects[name]
        return stored

    def _scale(self, verb: str, target: ResourcePath, query: dict[str, str], sent: Any) -> Manifest:
        patch = sent and {name: sent.get(name, {}) for name in ("metadata", "spec")}
        obj = self._answer("GET" if verb == "GET" else "PATCH", target, query, patch)
        known = ("name", "namespace", "uid", "resourceVersion")
        return {
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {name: obj["metadata"][name] for name in known if name in obj["metadata"]},
            **{
                each: {"replicas": value_at(obj, (each, "replicas")) or 0}
                for each in ("spec", "status")
            },
        }

    def _written(self, verb: str, target: ResourcePath, old: Manifest, sent: Manifest) -> Manifest:
        if verb == "DELETE":
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            return old | {"metadata": {"deletionTimestamp": now} | old["metadata"]}
        new: Manifest = sent if verb in ("POST", "PUT") else merged(old, sent)
        if verb == "PATCH":
            self.merge_patches.append((target.subresource, sent))
        elif verb == "APPLY":
            entry = {"manager": MANAGER, "operation": "Apply", "fieldsV1": _fields_of(sent)}
            new["metadata"]["managedFields"] = [entry]
        elif verb == "POST":
            tree = _fields_of({"metadata": sent["metadata"]})
            entry = {"manager": MANAGER, "operation": "Update", "fieldsV1": tree}
            new["metadata"]["managedFields"] = [entry]
        if target.subresource == "status":
            return old | {"status": new.get("status")}
        kept = {name: old["metadata"][name] for name in ("uid",) if old}
        status = {"status": old["status"]} if "status" in old else {}
        rest = {name: value for name, value in new.items() if name != "status"}
        return rest | status | {"metadata": new["metadata"] | kept}

    def _discover(self, path: str) -> Manifest:
        name = path.split("/", 2)[-1]
        for view in _subclasses(Resource):  # a reconcile may name any view to `ctx.client()`
            self.serve(view)
        if path.startswith("/apis/") and "/" not in name:
            apis = sorted({api for api, _ in self._kinds if api.startswith(f"{name}/")})
            return {"name": name, "versions": [{"groupVersion": api} for api in apis]}
        return {
            "resources": [
                {
                    "name": plural + part,
                    "kind": each.__kind__,
                    "namespaced": self.is_namespaced(each),
                }
                for (api, plural), each in self._kinds.items()
                for part in ("", "/status")
                if api == name
            ]
        }

    def _refuse(self, code: int, reason: str, message: str) -> NoReturn:
        raise ApiError(message, code, reason, cluster=self.name)


def _subclasses(view: type[Resource]) -> Iterator[type[Resource]]:
    for each in view.__subclasses__():
        yield each
        yield from _subclasses(each)


def _no_endpoint() -> NoReturn:
    raise TypeError("a cluster in memory has no address")


def _chosen(
    objects: dict[str, Manifest], target: ResourcePath, query: dict[str, str]
) -> Iterator[Manifest]:
    selector = Selector.parse(query.get("labelSelector", ""))
    terms = [term.partition("=") for term in query.get("fieldSelector", "").split(",") if term]
    for _, obj in sorted(objects.items()):
        if (
            target.namespace in ("", obj["metadata"].get("namespace"))
            and selector.matches(obj["metadata"].get("labels"))
            and all(_has_field(obj, path, value) for path, _, value in terms)
        ):
            yield obj


def _has_field(obj: Manifest, path: str, value: str) -> bool:
    """For one term of a field selector, split at its first `=`. So `a!=b` has the path `a!`."""
    found = value_at(obj, tuple(path.removesuffix("!").split(".")))
    return (str(found or "") == value.removeprefix("=")) != path.endswith("!")


def _fields_of(value: Any) -> Manifest:
    """An entry of `managedFields`, in which each list counts as one value."""
    parts = to_json(value).items() if isinstance(value, dict) else ()
    return {f"f:{name}": _fields_of(inner) for name, inner in parts}
