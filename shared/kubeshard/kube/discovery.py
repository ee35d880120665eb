"""Where a cluster serves a kind. Plurals are never guessed."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from kubeshard.errors import ApiError

_REFRESH_AT_MOST_EVERY = 0.5


class Served(NamedTuple):
    root: str
    plural: str
    namespaced: bool
    has_status: bool

    def collection(self, namespace: str = "") -> str:
        if namespace and self.namespaced:
            return f"{self.root}/namespaces/{quote(namespace, safe='')}/{self.plural}"
        return f"{self.root}/{self.plural}"

    def item(self, full_name: str) -> str:
        namespace, _, name = full_name.rpartition("/")
        if not name:  # the path would be that of the whole collection
            raise ValueError(f"{full_name!r} names no {self.plural}")
        return f"{self.collection(namespace)}/{quote(name, safe='')}"


class _ApiResource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _ApiResources(msgspec.Struct):
    resources: list[_ApiResource] | None = None


class Discovery:
    """Asks for one group version at a time, so that a broken group fails no other."""

    def __init__(self, cluster: str, get: Callable[[str], bytes]) -> None:
        self._cluster = cluster
        self._get = get
        self._kinds: dict[str, dict[str, Served]] = {}
        self._read_at: dict[str, float] = {}
        self._locks: dict[str, threading.Lock] = {}

    def find(self, api: str, kind: str) -> Served:
        if served := self._kinds.get(api, {}).get(kind):
            return served
        with self._locks.setdefault(api, threading.Lock()):
            if time.monotonic() - self._read_at.get(api, -1e9) > _REFRESH_AT_MOST_EVERY:
                self._kinds[api] = self._read(api)
                self._read_at[api] = time.monotonic()
            if served := self._kinds[api].get(kind):
                return served
        raise ApiError(
            f"cluster {self._cluster} does not serve {kind} in {api}. "
            "Install its CRD: `kubeshard crds | kubectl apply -f -`.",
            404,
            "NotServed",
        )

    def forget(self, api: str) -> None:
        with self._locks.setdefault(api, threading.Lock()):
            self._kinds.pop(api, None)
            self._read_at.pop(api, None)

    def _read(self, api: str) -> dict[str, Served]:
        root = quote(f"/apis/{api}" if "/" in api else f"/api/{api}")
        try:
            resources = msgspec.json.decode(self._get(root), type=_ApiResources).resources or []
        except ApiError as error:
            if error.code != 404:
                raise
            return {}
        names = {resource.name for resource in resources}
        return {
            each.kind: Served(root, each.name, each.namespaced, f"{each.name}/status" in names)
            for each in resources
            if "/" not in each.name
        }
