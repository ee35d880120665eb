"""What an author may give as an object to write: a dictionary, or a model of `kubernetes`."""

import secrets
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Protocol, TypeAlias, cast

import msgspec

from kubeshard.api.text_values import to_text

Manifest = dict[str, Any]

# As in the API server's own generator of names.
_LONGEST_PREFIX, _SUFFIX_LENGTH, _SUFFIX_LETTERS = 58, 5, "bcdfghjklmnpqrstvwxz2456789"


class Model(Protocol):
    """A model of the `kubernetes` package, such as `V1Pod`. Naming one would import the package."""

    def to_dict(self) -> dict[str, Any]: ...


Given: TypeAlias = Manifest | Model


def is_one(given: object) -> bool:
    """Whether it is a single manifest, and not several. Dictionaries and models iterate too."""
    return isinstance(given, dict) or _is_model(given) or not isinstance(given, Iterable)


def each_of(given: Given | Iterable[Given]) -> Iterable[Given]:
    return cast("Iterable[Given]", [given] if is_one(given) else given)


def as_manifest(given: Given) -> Manifest:
    """A copy as plain JSON. A dictionary may have models inside it."""
    if not (isinstance(given, dict) or _is_model(given)):
        raise TypeError(
            "a manifest is a dictionary or a model of the kubernetes package, "
            f"and not a {type(given).__name__}"
        )
    if isinstance(given, dict) and isinstance(texts := given.get("stringData"), dict):
        _require_text(texts)
    manifest: Manifest = msgspec.json.decode(_encode(given))
    return manifest


def with_generated_name(manifest: Manifest) -> Manifest:
    """Picks the name for a `generateName`, which the API server would otherwise pick.

    If the reply to the create is lost, only a known name lets the next pass look for the object.
    """
    metadata = manifest.get("metadata") or {}
    if metadata.get("name") or not (prefix := metadata.get("generateName")):
        return manifest
    suffix = "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(_SUFFIX_LENGTH))
    return manifest | {"metadata": metadata | {"name": prefix[:_LONGEST_PREFIX] + suffix}}


def _require_text(string_data: dict[str, object]) -> None:
    """Bytes are sent in base64, and the Secret would hold that text in place of the value."""
    for key, value in string_data.items():
        if isinstance(value, bytes | bytearray | int | float):
            raise TypeError(
                f"stringData takes only text, and {key} is {type(value).__name__}. "
                "Bytes go under `data`."
            )


def _is_model(value: object) -> bool:
    return hasattr(value, "openapi_types") and hasattr(value, "attribute_map")


def _encode_other(value: object) -> Any:
    return _serializer()(value) if _is_model(value) else to_text(value)


@cache
def _serializer() -> Callable[[object], Any]:
    """Whoever has made a model has imported the package already."""
    from kubernetes.client import ApiClient, Configuration

    return ApiClient(Configuration()).sanitize_for_serialization


_encode = msgspec.json.Encoder(enc_hook=_encode_other, order="deterministic").encode
