"""The reader that lookups use in a reconcile. It asks Redis before the API server.

The key that made a lookup is reconciled again when something that it read changes.
"""

import types
from functools import cache
from typing import TYPE_CHECKING, Literal

import msgspec

from kubeshard.api.mapping import by_name
from kubeshard.api.permit import Permit
from kubeshard.api.resource import Resource
from kubeshard.api.view import SHARED, View, confined
from kubeshard.kube.cluster import Cluster
from kubeshard.owners.keys import OwnedMetadata, OwnerKey
from kubeshard.owners.reader import WELL_KNOWN, Reader, Reply
from kubeshard.owners.reply_cache import ReplyCache
from kubeshard.owners.walk import MOST_HOPS, Owners
from kubeshard.reconcile.context import Context
from kubeshard.store.owners.cache import OwnerCache
from kubeshard.store.owners.messages import SharedView

if TYPE_CHECKING:
    from kubeshard.reconcile.async_context import AsyncContext


class _Controller(Resource):
    metadata: OwnedMetadata


def _in_this_module(namespace: dict[str, object]) -> None:
    namespace["__module__"] = __name__


CACHE = tuple(
    View(SHARED, types.new_class(kind, (_Controller,), {"api": api}, _in_this_module), by_name())
    for kind, api in WELL_KNOWN.items()
)
"""Views of the well-known kinds' metadata. If one controller `shares` them, all can use them."""

PERMITS = (*(Permit(view.resource, "get") for view in CACHE), Permit("*.*/scale", "get"))
"""The permissions that lookups need.

To find the owners of a custom kind, add `get` on that kind by name. It is not granted on `*` here,
because that would include Secrets.
"""

_decode = msgspec.msgpack.Decoder(_Controller).decode


@cache
def _packed_views(namespaces: tuple[str, ...]) -> bytes:
    parts = (confined(view, namespaces).parts[0] for view in CACHE)
    return msgspec.msgpack.encode(
        {view.source.kind: SharedView(view.name, str(view.source)) for view in parts}
    )


def owners_for(ctx: "Context | AsyncContext", mode: Literal["full", "vpa"] = "full") -> Owners:
    """Returns an `Owners` that looks up owners in the cluster of this pass."""
    cluster, cache = ctx.owner_sources()
    return Owners(CachedReader(cluster, cache, ctx.key.stored) if cache else Reader(cluster), mode)


class CachedReader(Reader):
    def __init__(self, cluster: Cluster, cache: OwnerCache, subscriber: str) -> None:
        """`subscriber` is the key that runs again when something that it has read changes."""
        super().__init__(cluster)
        self._cache = cache
        self._replies = ReplyCache(cache)
        self._subscriber = subscriber
        self._views = _packed_views(cluster.confinement.namespaces if cluster.confinement else ())
        self._above: dict[tuple[str, str], bytes] = {}

    def well_known(self, key: OwnerKey) -> Reply:
        place = key.kind, key.full_name
        if place not in self._above:
            start = key.kind, key.namespace, key.name
            chain = self._cache.read_chain(
                self.cluster.name, self._views, start, MOST_HOPS, self._subscriber
            )
            self._above = {(link.kind, link.full_name): link.body for link in chain}
        if body := self._above.pop(place):
            metadata = _decode(body).metadata
            if key.uid in ("", metadata.uid):
                return Reply(200, metadata.uid, metadata.parent)
        return super().well_known(key)  # it may be too new for the cache to have it

    def other(self, what: str, path: str, uid: str) -> Reply:
        reply = self._replies.get(self.cluster, f"{what} {path}", self._subscriber)
        if uid and reply.uid not in ("", uid):
            # The cached reply may be about a deleted object of the same name. Ask again under a
            # cache entry that includes the UID, so that all lookups of this UID share one new
            # request.
            return self._replies.get(self.cluster, f"{what} {path} {uid}", self._subscriber)
        return reply
