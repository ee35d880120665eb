"""The structs that authors declare. Only declared fields are decoded, cached or wake anyone."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, dataclass_transform

import msgspec
from msgspec import field

from kubeshard.api.builtin_kinds import plural_of
from kubeshard.api.decoding import decoder_of
from kubeshard.api.text_values import encode_json
from kubeshard.errors import SetupError


class FieldsMeta(msgspec.StructMeta):
    """Takes `api=` and the like, which msgspec would refuse. Fields are keyword-only."""

    def __new__(
        mcs,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        /,
        *,
        api: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        namespaced: bool = True,
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        rules: Sequence[msgspec.Meta] = (),
        **options: Any,
    ) -> "FieldsMeta":
        for_crd = {"short_names": short_names, "categories": categories, "rules": rules}
        for argument, given in for_crd.items():
            if not isinstance(given, list | tuple):
                raise SetupError(f"{name}: `{argument}` takes a list, so add [ and ]")
            if given or api is not None:
                namespace[f"__{argument}__"] = given
        if api is not None:
            kind = kind or name
            namespace |= {"__api__": api, "__kind__": kind, "__namespaced__": namespaced}
            namespace["__plural__"] = plural or plural_of(api, kind)
        return super().__new__(mcs, name, bases, namespace, **{"kw_only": True, **options})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(msgspec.field,))
class Fields(msgspec.Struct, metaclass=FieldsMeta, rename="camel", frozen=True, gc=False):
    """A part of an object. `min_member` reads `minMember`; `field(name=...)` names it exactly."""


class Metadata(Fields):
    """What every view holds. Subclass it to read labels, owners or timestamps as well."""

    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    """Kept current for a controller's own resource, and empty in views that are only read."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class FullMetadata(Metadata):
    """What finalizers and conditions need, and what authors most often read."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    finalizers: tuple[str, ...] = ()


class Resource(Fields):
    """A view of a kind: `class Pod(Resource, api="v1")`. `kind=` defaults to the class's name."""

    __api__: ClassVar[str]
    __kind__: ClassVar[str]
    __plural__: ClassVar[str]
    __namespaced__: ClassVar[bool]
    __short_names__: ClassVar[Sequence[str]]
    __categories__: ClassVar[Sequence[str]]
    __rules__: ClassVar[Sequence[msgspec.Meta]]

    metadata: Metadata

    @classmethod
    def from_dict(cls, manifest: dict[str, Any]) -> Self:
        """Reads a whole object, such as one from `ctx.client()`, exactly as the cache would."""
        obj: Self = decoder_of(cls)(encode_json(manifest))
        return obj


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _Routing(Metadata):
    labels: dict[str, str | None] | None = None
    owner_references: list[OwnerReference] | None = None
    deletion_timestamp: str | None = None

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references or () if owner.controller), None)

    @property
    def terminating(self) -> bool:
        return self.deletion_timestamp is not None


class Head(Fields):
    """The metadata that maps an object to its keys.

    It decodes even if the object's view does not.
    """

    metadata: _Routing


decode_head = msgspec.json.Decoder(Head).decode


def is_named(obj: Resource, name: str | None) -> bool:
    """Whether the object has this `name` or `namespace/name`. None matches any object."""
    return name in (None, obj.metadata.name, obj.metadata.full_name)


def full_name_in(manifest: dict[str, Any]) -> str:
    metadata = manifest.get("metadata", {})
    if not metadata.get("name"):
        raise TypeError("an object needs a fixed metadata.name, to be created once")
    return f"{metadata.get('namespace') or ''}/{metadata['name']}".removeprefix("/")
