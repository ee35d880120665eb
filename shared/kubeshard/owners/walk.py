"""The walk up a chain of controllers."""

from typing import Literal, NamedTuple

from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube.discovery import APIResource
from kubeshard.owners.errors import (
    NODE_IS_NO_OWNER,
    InvalidKey,
    NodeInvalidOwner,
    OwnerLookupFailed,
    OwnerNotFound,
    OwnershipCycle,
)
from kubeshard.owners.keys import Hop, Lookup, OwnerKey, Role
from kubeshard.owners.reader import METADATA, SCALE, UNSET_REPLICAS, WELL_KNOWN, Reader, Reply

MOST_HOPS = 32

_ONCE_IN_EXTENSIONS = ("Deployment", "ReplicaSet", "DaemonSet")


class _Visit(NamedTuple):
    hop: Hop
    parent: OwnerKey | None
    complete: bool = True


class Owners:
    """Looks up owners by following controller references upwards.

    Mode `vpa` repeats the mistakes of the Vertical Pod Autoscaler's own lookup, in order to predict
    what the autoscaler will conclude.
    """

    def __init__(self, reader: Reader, mode: Literal["full", "vpa"] = "full") -> None:
        self._reader = reader
        self._full = mode == "full"

    def top_owner(self, key: OwnerKey | None) -> OwnerKey | None:
        return self.lookup(key).owner

    def lookup(self, key: OwnerKey | None) -> Lookup:
        """Returns the top owner, with the chain that led to it. May raise `OwnerError`."""
        owner, complete = None, True
        chain: list[Hop] = []
        seen: set[tuple[str, ...]] = set()
        while key is not None:
            place = (key.group, key.kind, key.namespace, key.name)
            if place in seen or len(chain) == MOST_HOPS:
                cause = f"it returns to {key}" if place in seen else f"it has over {MOST_HOPS} hops"
                raise OwnershipCycle(f"cycle detected in ownership chain: {cause}")
            seen.add(place)
            try:
                hop, key, complete = self._visit(key if self._full else key._replace(uid=""))
            except (ApiError, ClusterUnavailable) as error:
                raise OwnerLookupFailed(_unhandled(key, error)) from None
            chain.append(hop)
            if hop.role != "other":
                owner = hop.key
        return Lookup(owner, chain, complete)

    def _visit(self, key: OwnerKey) -> _Visit:
        if key.name in ("", ".", "..") or "/" in key.name:
            raise InvalidKey(f"{key.name!r} cannot be the name of a {key.kind}")
        if self._is_well_known(key):
            return self._visit_well_known(key)
        if key.api_version.count("/") > 1:
            raise InvalidKey(f"the apiVersion {key.api_version!r} of {key} has more than one /")
        if key.kind == "Node" and not (self._full and key.group):
            raise NodeInvalidOwner(_unhandled(key, NODE_IS_NO_OWNER))
        api_resource = self._reader.cluster.discovery.find_in_group(key.group, key.kind)
        if self._full and not api_resource.namespaced:
            key = key._replace(namespace="")
        return self._visit_other(key, api_resource)

    def _is_well_known(self, key: OwnerKey) -> bool:
        if (api := WELL_KNOWN.get(key.kind)) is None:
            return False
        if key.api_version in (api, "") or not self._full:
            return True
        former = key.group == "extensions" and key.kind in _ONCE_IN_EXTENSIONS
        return former or key.group == api.rpartition("/")[0]

    def _visit_well_known(self, key: OwnerKey) -> _Visit:
        reply = _as_expected(key, self._reader.well_known(key)) if key.namespace else Reply(404)
        if reply.code == 403:
            api_resource = self._reader.cluster.discovery.find(WELL_KNOWN[key.kind], key.kind)
            raise _forbidden(key, api_resource, api_resource.plural)
        if reply.code != 200:
            raise OwnerNotFound(f"{key} does not exist")
        return _Visit(Hop(OwnerKey(*key[:4]), reply.uid, "well-known"), reply.parent)

    def _visit_other(self, key: OwnerKey, api_resource: APIResource) -> _Visit:
        path, plain = api_resource.item(key.full_name), OwnerKey(*key[:4])
        scale = Reply(404)
        if "scale" in api_resource.subresources or not self._full:
            scale = _as_expected(key, self._reader.other(SCALE, path, key.uid))
        if scale.code == 403:
            raise _forbidden(key, api_resource, f"{api_resource.plural}/scale")
        role: Role = "other" if scale.code == 404 else "scalable"
        if not self._full:
            if scale.code == UNSET_REPLICAS:
                raise OwnerLookupFailed(_unhandled(key, "its spec replicas field does not exist"))
            # The autoscaler looks for a cluster-scoped owner in the child's namespace, and so does
            # not find it.
            found = api_resource.namespaced or not key.namespace
            return _Visit(Hop(plain, scale.uid, role if found else "other"), scale.parent)
        if scale.parent:
            return _Visit(Hop(plain, scale.uid, role), scale.parent)
        own = _as_expected(key, self._reader.other(METADATA, path, key.uid))
        # The scale reply has no UID, so it may be about another object of this name.
        if own.code == 404 and scale.code == UNSET_REPLICAS:
            role = "other"
        return _Visit(Hop(plain, own.uid or scale.uid, role), own.parent, complete=own.code != 403)


def _as_expected(key: OwnerKey, reply: Reply) -> Reply:
    return Reply(404) if key.uid and reply.uid and reply.uid != key.uid else reply


def _unhandled(key: OwnerKey | None, cause: object) -> str:
    target = " / ".join((key.api_version, key.kind, key.name)) if key else ""
    return f"unhandled targetRef {target}, last error {cause}"


def _forbidden(key: OwnerKey, api_resource: APIResource, resource: str) -> OwnerLookupFailed:
    where = f' in the namespace "{key.namespace}"' if key.namespace else ""
    cause = f'forbidden: grant get on "{resource}" in the API group "{api_resource.group}"{where}'
    return OwnerLookupFailed(_unhandled(key, cause))
