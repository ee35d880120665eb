"""A reader for reconciles, which asks Redis first. Its key runs again when what it read changes."""

import types
from typing import Literal

import msgspec

from kubeshard.context import Context
from kubeshard.key import scoped
from kubeshard.kube.cluster import Cluster
from kubeshard.mapping import by_name
from kubeshard.owners.keys import OwnedMetadata, OwnerKey
from kubeshard.owners.reader import WELL_KNOWN, Reader, Reply
from kubeshard.owners.reply_cache import ReplyCache
from kubeshard.owners.walk import MOST_HOPS, Owners
from kubeshard.permissions import Permit
from kubeshard.resource import Resource
from kubeshard.store.scripts import Store
from kubeshard.view import SHARED, View


class _Controller(Resource):
    metadata: OwnedMetadata


def _in_this_module(namespace: dict[str, object]) -> None:
    namespace["__module__"] = __name__


CACHE = tuple(
    View(SHARED, types.new_class(kind, (_Controller,), {"api": api}, _in_this_module), by_name())
    for kind, api in WELL_KNOWN.items()
)
"""The well-known kinds' metadata. Producers keep it for all controllers if one `shares` it."""

PERMITS = (*(Permit(view.resource, "get") for view in CACHE), Permit("*.*/scale", "get"))
"""To see above a custom kind, add `get` on it by name: `*` would include Secrets."""

_VIEWS = msgspec.msgpack.encode({view.source.kind: (view.name, str(view.source)) for view in CACHE})
_decode = msgspec.msgpack.Decoder(_Controller).decode


def owners_for(ctx: Context, mode: Literal["full", "vpa"] = "full") -> Owners:
    """The lookup for the cluster of this pass."""
    attempt = ctx._attempt
    store = attempt.queue.store
    replies = ReplyCache(store, attempt.settings)
    return Owners(CachedReader(attempt.cluster, store, replies, ctx.key.stored), mode)


class CachedReader(Reader):
    def __init__(self, cluster: Cluster, store: Store, replies: ReplyCache, follower: str) -> None:
        """`follower` is the key to wake."""
        super().__init__(cluster)
        self._store = store
        self._replies = replies
        self._follower = follower
        self._above: dict[tuple[str, str], bytes] = {}

    def well_known(self, key: OwnerKey) -> Reply:
        place = key.kind, key.full_name
        if place not in self._above:
            chain = self._store.run(
                "read_owners",
                prefix=scoped(self.cluster.name, ""),
                views=_VIEWS,
                kind=key.kind,
                namespace=key.namespace,
                name=key.name,
                most=MOST_HOPS,
                follower=self._follower,
            )
            self._above = {(kind.decode(), name.decode()): body for kind, name, body in chain}
        if body := self._above.pop(place):
            metadata = _decode(body).metadata
            if key.uid in ("", metadata.uid):
                return Reply(200, metadata.uid, metadata.parent)
        return super().well_known(key)  # unlisted or just created: absence from a cache is no proof

    def other(self, what: str, path: str, uid: str) -> Reply:
        reply = self._replies.get(self.cluster, f"{what} {path}", self._follower)
        if uid and reply.uid not in ("", uid):
            # An entry of its own, so that all who doubt this one share a single new request.
            return self._replies.get(self.cluster, f"{what} {path} {uid}", self._follower)
        return reply
