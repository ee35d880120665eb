"""Finds a kind's URL path through the discovery API. Plurals are never guessed.

A kind counts as not served only if a discovery document from the cluster lacks it. A 404 alone is
no proof, since it may come from a proxy.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from kubeshard.errors import ApiError
from kubeshard.kube.api_errors import Misrouted
from kubeshard.kube.paths import ResourcePath

T = TypeVar("T")

_REFRESH_AT_MOST_EVERY = 0.5
_REFRESH_AT_LEAST_EVERY = 300


class APIResource(NamedTuple):
    api: str
    kind: str
    root: str
    plural: str
    other_names: tuple[str, ...]
    namespaced: bool
    subresources: tuple[str, ...]
    verbs: tuple[str, ...]

    @property
    def has_status(self) -> bool:
        return "status" in self.subresources

    @property
    def group(self) -> str:
        return self.api.rpartition("/")[0]

    def collection(self, namespace: str = "") -> str:
        if "/" in namespace or namespace in (".", ".."):  # the path would lead elsewhere
            raise ValueError(f"{namespace!r} names no namespace")
        if namespace and self.namespaced:
            return f"{self.root}/namespaces/{quote(namespace, safe='')}/{self.plural}"
        return f"{self.root}/{self.plural}"

    def item(self, full_name: str) -> str:
        namespace, _, name = full_name.rpartition("/")
        if name in ("", ".", ".."):  # the path would be that of something else
            raise ValueError(f"{full_name!r} names no {self.plural}")
        return f"{self.collection(namespace)}/{quote(name, safe='')}"


class _Listed(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    singular_name: str = ""
    short_names: tuple[str, ...] = ()
    verbs: tuple[str, ...] | None = None


class _ResourceList(msgspec.Struct):
    resources: list[_Listed] | None = None


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct, rename="camel"):
    name: str = ""
    versions: list[_Version] = []
    preferred_version: _Version | None = None


class _Groups(msgspec.Struct):
    groups: list[_Group]


class _CoreVersions(msgspec.Struct):
    versions: list[str]


class Discovery:
    """Asks for one group or version at a time, so that a broken group fails no other."""

    def __init__(self, cluster: str, get: Callable[[str], bytes]) -> None:
        self._cluster = cluster
        self._get = get
        self._known: dict[tuple[str, str], tuple[float, Any]] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}

    def find(self, api: str, kind: str) -> APIResource:
        for age in (_REFRESH_AT_LEAST_EVERY, _REFRESH_AT_MOST_EVERY):
            if api_resource := self._kinds(api, age).get(kind):
                return api_resource
        remedy = "Install its CRD; `kubeshard crds` prints the bundled ones."
        raise self._not_served(f"{kind} in {api}. {remedy}")

    def find_in_group(self, group: str, kind: str) -> APIResource:
        """In the most preferred version that has it."""
        for age in (_REFRESH_AT_LEAST_EVERY, _REFRESH_AT_MOST_EVERY):
            for api in self._versions(group, age):
                if api_resource := self._kinds(api, age).get(kind):
                    return api_resource
        raise self._not_served(f'{kind} in the API group "{group}".')

    def find_plural(self, group: str, plural: str, version: str = "") -> APIResource:
        """In that version, or in the most preferred one that has it."""
        for age in (_REFRESH_AT_LEAST_EVERY, _REFRESH_AT_MOST_EVERY):
            for api in self._versions(group, age):
                if version in ("", api.rpartition("/")[2]):
                    for api_resource in self._kinds(api, age).values():
                        if api_resource.plural == plural:
                            return api_resource
        raise self._not_served(f"{'.'.join(filter(None, (plural, version, group)))}.")

    def find_as_typed(self, text: str) -> APIResource:
        """As in kubectl: `Deployment`, `deploy`, `deployments.apps`, `deployments.v1.apps`."""
        name, _, place = text.lower().partition(".")
        groups, unanswered = self._read_index("/apis", _Groups).groups, None
        for group in [_Group(preferred_version=_Version("v1")), *groups]:
            for api in _by_preference(group):
                version = api.rpartition("/")[2]
                wanted = (
                    place.removeprefix(version).removeprefix(".")
                    if place.split(".")[0] == version
                    else place
                )
                if not f"{group.name}.".startswith(f"{wanted}.") and place:
                    continue
                try:
                    kinds = self._kinds(api, _REFRESH_AT_LEAST_EVERY)
                except ApiError:  # such as an aggregated API that is down
                    continue
                except Misrouted as error:
                    unanswered = error
                    continue
                for api_resource in kinds.values():
                    if name in (
                        api_resource.kind.lower(),
                        api_resource.plural,
                        *api_resource.other_names,
                    ):
                        return api_resource
        raise unanswered or self._not_served(
            f"a kind called {text!r}. See `kubectl api-resources`."
        )

    def serves(self, target: ResourcePath, age: float = _REFRESH_AT_MOST_EVERY) -> bool:
        """Whether the API server knows that path, by an answer at most `age` seconds old."""
        for api_resource in self._kinds(target.api, age).values():
            if api_resource.plural == target.plural:
                # Only a collection of a namespaced kind can be asked for without a namespace.
                in_scope = api_resource.namespaced == bool(target.namespace) or not (
                    target.name or target.namespace
                )
                subresource = target.subresource.partition("/")[0]
                return in_scope and subresource in ("", *api_resource.subresources)
        return False

    def serves_any_version(self, api: str, kind: str) -> bool:
        try:
            self.find_in_group(api.rpartition("/")[0], kind)
        except ApiError as error:
            if error.reason != "NotServed":
                raise
            return False
        return True

    def forget(self, api: str) -> None:
        self._known.pop(("kinds", api), None)

    def _not_served(self, what: str) -> ApiError:
        return ApiError(
            f"cluster {self._cluster} does not serve {what}", 404, "NotServed", 0, self._cluster
        )

    def _kinds(self, api: str, age: float) -> dict[str, APIResource]:
        return self._remembered("kinds", api, age, self._read_kinds)

    def _versions(self, group: str, age: float) -> list[str]:
        return self._remembered("versions", group, age, self._read_versions) if group else ["v1"]

    def _remembered(self, sort: str, name: str, age: float, read: Callable[[str], T]) -> T:
        value: T
        read_at, value = self._known.get((sort, name), (-1e9, None))
        if time.monotonic() - read_at > age:
            with self._locks.setdefault((sort, name), threading.Lock()):
                read_at, value = self._known.get((sort, name), (-1e9, None))
                if time.monotonic() - read_at > age:
                    value = read(name)
                    self._known[sort, name] = time.monotonic(), value
        return value

    def _read_versions(self, group: str) -> list[str]:
        return _by_preference(self._read(f"/apis/{quote(group, safe='')}", _Group, group))

    def _read_kinds(self, api: str) -> dict[str, APIResource]:
        root = quote(f"/apis/{api}" if "/" in api else f"/api/{api}")
        resources = self._read(root, _ResourceList, api).resources or []
        names = [resource.name.partition("/") for resource in resources]
        return {
            each.kind: APIResource(
                api=api,
                kind=each.kind,
                root=root,
                plural=each.name,
                other_names=(each.singular_name, *each.short_names),
                namespaced=each.namespaced,
                subresources=tuple(sub for of, _, sub in names if sub and of == each.name),
                verbs=each.verbs or (),
            )
            for each in resources
            if "/" not in each.name
        }

    def _read(self, path: str, shape: type[T], name: str) -> T:
        """Reads the discovery document of a group or version. Empty if the cluster lacks `name`."""
        try:
            return msgspec.json.decode(self._get(path), type=shape)
        except ApiError as error:
            if error.code != 404:
                raise
            if path.startswith("/api/"):
                listed = self._read_index("/api", _CoreVersions).versions
            else:
                groups = self._read_index("/apis", _Groups).groups
                listed = [each for group in groups for each in (group.name, *_by_preference(group))]
            if name in listed:
                raise Misrouted(error) from None
            return shape()

    def _read_index(self, path: str, shape: type[T]) -> T:
        """Every API server has this path, so a 404 comes from something else."""
        try:
            return msgspec.json.decode(self._get(path), type=shape)
        except ApiError as error:
            if error.code != 404:
                raise
            raise Misrouted(error) from None


def _by_preference(group: _Group) -> list[str]:
    versions = filter(None, [group.preferred_version, *group.versions])
    return list(dict.fromkeys(version.group_version for version in versions))
