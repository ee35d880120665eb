"""Publications, the objects that they name, and their copies."""

from hashlib import blake2b
from typing import Any, Self

import msgspec

from kubeshard import Fields, FullMetadata, LabelSelector, Metadata, Resource, field
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.policy import SECRETS

LARGEST_OBJECT = 1 << 20

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NOT_COPIED = (
    "uid",
    "resourceVersion",
    "managedFields",
    "selfLink",
    "ownerReferences",
    "finalizers",
)
_OUR_LABELS = (names.INSTALLATION, names.PUBLICATION, names.RESOURCE, names.SOURCE_NAMESPACE)
_OUR_ANNOTATIONS = (names.ORIGINAL_VERSION, names.ORIGINAL_UID, names.ORIGINAL_API, names.IDENTITY)
_canonical = msgspec.json.Encoder(order="sorted").encode


class SecretReference(Fields):
    namespace: str = ""
    name: str = ""


class Identity(Fields):
    secret_ref: SecretReference | None = None


class PublicationSpec(Fields):
    group: str = ""
    version: str = ""
    resource: str
    label_selector: LabelSelector | None = None
    names: tuple[str, ...] = ()
    identity: Identity | None = None


class Condition(Fields, omit_defaults=True):
    """kcp's shape, which has a severity and no generation."""

    type: str
    status: str
    last_transition_time: str = ""
    reason: str = ""
    message: str = ""
    severity: str = ""


class Counts(Fields):
    local: int
    cache: int


class PublicationStatus(Fields):
    phase: str = ""
    identity_hash: str = ""
    resource_counts: Counts | None = None
    conditions: tuple[Condition, ...] = ()


class Publication(Resource, api="cache.kcp.io/v1alpha1", kind="ClusterCachedResource"):
    metadata: FullMetadata
    spec: PublicationSpec
    status: PublicationStatus = field(default_factory=PublicationStatus)


class Source(Resource):
    """An object of any kind, as it goes into its copy."""

    terminating: bool
    has_finalizers: bool
    owners: bytes
    content: bytes
    """JSON without `apiVersion` and `kind`, which lists leave out. Empty if it is too large."""

    @classmethod
    def from_json(cls, raw: bytes) -> Self:
        return cls.of(msgspec.json.decode(raw))

    @classmethod
    def of(cls, obj: dict[str, Any]) -> Self:
        given = obj["metadata"]
        metadata = {name: value for name, value in given.items() if name not in _NOT_COPIED}
        if _LAST_APPLIED in (annotations := metadata.get("annotations") or {}):
            metadata["annotations"] = {k: v for k, v in annotations.items() if k != _LAST_APPLIED}
        rest = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind")}
        content = _canonical(rest | {"metadata": metadata})
        return cls(
            metadata=msgspec.convert(given, Metadata),
            terminating=bool(given.get("deletionTimestamp")),
            has_finalizers=bool(given.get("finalizers")),
            owners=_canonical(given.get("ownerReferences") or []),
            content=content if len(content) <= LARGEST_OBJECT else b"",
        )


class SecretHead(Resource):
    """A Secret's metadata, to notice changes. Its content is never cached, and is read live."""


class Origin(Fields):
    cluster: str = ""
    group: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""

    def key_at(self, metadata: Metadata) -> str | None:
        """The copier's key for this origin.

        Returns None unless `metadata` has the namespace and name that this origin's copy would get.
        """
        name = names.copy_name(self.group, self.resource, self.namespace, self.name)
        if (metadata.namespace, metadata.name) != (names.hub_namespace(self.cluster), name):
            return None
        parts = (names.resource_key(self.group, self.resource), self.namespace, self.name)
        return "/".join(filter(None, parts))


class _OriginSpec(Fields):
    source: Origin = field(default_factory=Origin)


class CopyOrigin(Resource, api=names.API, kind="CachedObject"):
    """Only a copy's origin. The planner counts these, so updates of a copy do not trigger it."""

    spec: _OriginSpec = field(default_factory=_OriginSpec)


class Copy(Resource, api=names.API, kind="CachedObject"):
    key: str | None
    digest: bytes

    @classmethod
    def from_json(cls, raw: bytes) -> Self:
        return cls.of(msgspec.json.decode(raw))

    @classmethod
    def of(cls, obj: dict[str, Any]) -> Self:
        head = msgspec.convert(obj, CopyOrigin)
        metadata, key = head.metadata, head.spec.source.key_at(head.metadata)
        # Even a hash in Redis would let a weak password be guessed. So a Secret's copy gets no real
        # digest, and is read from the hub for each comparison.
        is_secret = head.spec.source.resource == SECRETS
        digest = metadata.resource_version.encode() if is_secret else digest_of(obj)
        return cls(metadata=metadata, key=key, digest=digest)


def digest_of(copy: dict[str, Any]) -> bytes:
    """A hash of the parts of a CachedObject that we write: its spec, labels and annotations."""
    labels, annotations = (copy["metadata"].get(part, {}) for part in ("labels", "annotations"))
    ours = [
        *map(labels.get, _OUR_LABELS),
        *map(annotations.get, _OUR_ANNOTATIONS),
        copy.get("spec"),
    ]
    return blake2b(_canonical(ours), digest_size=16).digest()
