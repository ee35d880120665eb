"""Answers a ConversionReview by calling the `convert` functions of one CRD."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal

import msgspec

from kubeshard.api.decoding import with_zeros
from kubeshard.api.json_paths import Patch
from kubeshard.api.resource import Fields, Resource
from kubeshard.api.shapes import to_json
from kubeshard.api.webhooks import Versions
from kubeshard.errors import TerminalError
from kubeshard.shortening import shorten
from kubeshard.webhook.reviews import LONGEST_MESSAGE, Malformed, read_json, report_bug
from kubeshard.webhook.round_trip import Loss, loss_between, restored

ANNOTATION = "kubeshard.dev/conversion"
"""Holds, for each other version of the object, what this version has no place for."""

_THREADS = 4
_HEAD = ("apiVersion", "kind", "metadata")


class _Request(Fields):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[msgspec.Raw]


class _Review(Fields):
    api_version: Literal["apiextensions.k8s.io/v1"]
    request: _Request


_decoder = msgspec.json.Decoder(_Review)
_object_decoder = msgspec.json.Decoder(Patch)


class Conversion:
    largest_review = 128 << 20
    """A review can hold a whole list."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._threads = ThreadPoolExecutor(_THREADS, versions.path)

    async def review(self, body: bytes) -> tuple[str, bytes]:
        """The outcome, for the metrics, and the answer."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._review, body)

    def _review(self, body: bytes) -> tuple[str, bytes]:
        request: _Request = read_json(_decoder, body, "ConversionReview").request
        target, converted = self._view_of(request.desired), []
        for raw in request.objects:
            manifest = _read_object(raw)
            source, name = (
                self._view_of(manifest.get("apiVersion")),
                manifest["metadata"].get("name"),
            )
            try:
                result = self._convert(manifest, source, target)
                converted.append(msgspec.Raw(msgspec.json.encode(result)))
            except (TerminalError, msgspec.ValidationError) as error:
                return "refused", _failure(request, name, str(error))
            except (Exception, SystemExit) as error:
                return "failed", _failure(
                    request, name, report_bug(error, self._versions.path, name)
                )
        return "allowed", _answer(request, result={"status": "Success"}, convertedObjects=converted)

    def _view_of(self, api: object) -> type[Resource]:
        if not (isinstance(api, str) and api in self._versions.views):
            raise Malformed(f"this path converts only between {', '.join(self._versions.views)}")
        return self._versions.views[api]

    def _convert(self, manifest: Patch, source: type[Resource], target: type[Resource]) -> Patch:
        stored = self._versions.stored
        for start, end in ((source, stored), (stored, target)) if source is not target else ():
            if start is not end:
                manifest = self._step(manifest, start, end)
        return manifest

    def _step(self, manifest: Patch, source: type[Resource], target: type[Resource]) -> Patch:
        """Converts, puts back what an earlier conversion lost, and notes what this one loses."""
        metadata = dict(manifest["metadata"])
        annotations = dict(metadata.pop("annotations", None) or {})
        losses = _read_losses(annotations.pop(ANNOTATION, "{}"))
        # The functions see the metadata without our annotation, which differs between versions.
        metadata |= {"annotations": annotations} if annotations else {}
        body = {name: value for name, value in manifest.items() if name not in _HEAD}

        def converted_back(changed: Patch) -> Patch:
            return _body_of(self._call(target, source, changed | {"metadata": metadata}))

        result = self._call(source, target, body | {"metadata": metadata})
        converted, returned = _body_of(result), None
        if loss := losses.pop(target.__api__, None):
            # The annotation may be outdated or edited. If what it holds cannot be converted, one
            # such object must not fail every list of its kind.
            with suppress(Exception):
                whole = restored(converted, loss, to_json(result))
                converted, returned = whole, converted_back(whole)
        if returned is None:
            returned = converted_back(converted)
        losses.pop(source.__api__, None)
        if loss := loss_between(body, returned):
            losses[source.__api__] = loss
        if losses:
            text = msgspec.json.encode(losses, order="deterministic").decode()
            metadata["annotations"] = annotations | {ANNOTATION: text}
        head = {"apiVersion": target.__api__, "kind": target.__kind__, "metadata": metadata}
        return converted | head

    def _call(self, source: type[Resource], target: type[Resource], manifest: Patch) -> Resource:
        try:
            obj = source.from_dict(manifest)
        except msgspec.ValidationError:
            # To see what a server-side apply in a new version removes, the API server has the
            # object converted without the fields that were applied before, even required ones.
            obj = source.from_dict(with_zeros(source, manifest))
        function = self._versions.functions[source, target]
        result = function(obj)
        if not isinstance(result, target):
            raise TypeError(f"{function.__name__} must return a {target.__name__}")
        return result


def _body_of(obj: Resource) -> Patch:
    written = _without_empty_defaults(obj, to_json(obj))
    return {name: value for name, value in written.items() if name not in _HEAD}


def _read_object(raw: msgspec.Raw) -> Patch:
    """One at a time, since a whole list would take many times its size in memory."""
    manifest: Patch = read_json(_object_decoder, raw, "object to convert")
    if not isinstance(manifest.get("metadata"), dict):
        raise Malformed("an object to convert has no metadata")
    return manifest


def _read_losses(text: str) -> dict[str, Loss]:
    """Anyone may edit the annotation, and a damaged one must not make the object unreadable."""
    try:
        return msgspec.json.decode(text, type=dict[str, Loss])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _without_empty_defaults(value: Any, plain: Any) -> Any:
    """`plain` is `value` as JSON. Like Go's `omitempty`, this drops what reads back the same."""
    if isinstance(value, msgspec.Struct) and isinstance(plain, dict):
        for field in msgspec.structs.fields(value):
            inner, name = getattr(value, field.name), field.encode_name
            default = field.default_factory() if callable(field.default_factory) else field.default
            is_empty = not inner or isinstance(inner, msgspec.Struct)
            if inner is None or (is_empty and inner == default):
                plain.pop(name, None)
            elif name in plain:
                _without_empty_defaults(inner, plain[name])
    elif isinstance(value, list | tuple) and isinstance(plain, list):
        for item, plain_item in zip(value, plain, strict=False):
            _without_empty_defaults(item, plain_item)
    elif isinstance(value, dict):
        for key, item in value.items():
            _without_empty_defaults(item, plain.get(key))
    return plain


def _failure(request: _Request, name: object, cause: str) -> bytes:
    message = shorten(f"cannot convert {name} to {request.desired}: {cause}", LONGEST_MESSAGE)
    return _answer(request, result={"status": "Failure", "message": message})


def _answer(request: _Request, **response: object) -> bytes:
    return msgspec.json.encode(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "ConversionReview",
            "response": {"uid": request.uid, **response},
        }
    )
