"""Reads a Secret's values from the API server, since the cache never holds them."""

import msgspec
from msgspec.structs import replace

from kubeshard.api.decoding import decoder_of
from kubeshard.api.resource import Resource
from kubeshard.api.view import View, is_of_secrets
from kubeshard.reconcile.clusters import Clusters


class _Values(msgspec.Struct):
    data: dict[str, bytes] | None = None


def read_secret_data(secret: Resource, view: View | None, clusters: Clusters) -> dict[str, bytes]:
    """`view` is the declared view that the Secret came from, if it came from one."""
    if not is_of_secrets(type(secret)):
        raise TypeError(f"secret_data takes a cached Secret, and not a {type(secret).__name__}")
    cluster, name = clusters.of(view) if view else clusters.own, secret.metadata.full_name
    live = cluster.read("v1", "Secret", name)
    # The pass has chosen this Secret by what the cache shows of it, such as a label that allows a
    # copy. New values must not be handed out on the strength of a label that has since gone.
    if live is None or _unversioned(decoder_of(type(secret))(live)) != _unversioned(secret):
        raise clusters.conflict("Secret", name, "has changed since it was read")
    return msgspec.json.decode(live, type=_Values).data or {}


def _unversioned(obj: Resource) -> Resource:
    return replace(obj, metadata=replace(obj.metadata, resource_version=""))
