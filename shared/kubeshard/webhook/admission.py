"""Answers an AdmissionReview by calling one `validate` or `mutate` function."""

import asyncio
import inspect
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any, Literal

import msgspec

from kubeshard.api.decoding import decoder_of
from kubeshard.api.json_paths import Patch, merged
from kubeshard.api.resource import Fields, Resource, decode_head
from kubeshard.api.shapes import shape_for
from kubeshard.api.webhooks import Hook, group_of
from kubeshard.errors import TerminalError
from kubeshard.manifests.webhooks import EDITABLE_METADATA
from kubeshard.reconcile.merge_patch import Change
from kubeshard.shortening import shorten
from kubeshard.webhook.reviews import LONGEST_MESSAGE, Malformed, read_json, report_bug

_THREADS = 32
_NULL = msgspec.Raw(b"null")
_NO_REASON_GIVEN = TerminalError("").reason


class _Kind(Fields):
    group: str = ""
    version: str
    kind: str


class _Request(Fields):
    uid: str
    kind: _Kind
    operation: Literal["CREATE", "UPDATE"]
    namespace: str = ""
    name: str = ""
    object: msgspec.Raw
    old_object: msgspec.Raw = _NULL


class _Review(Fields):
    api_version: Literal["admission.k8s.io/v1"]
    request: _Request


_decoder = msgspec.json.Decoder(_Review)


def read_request(body: bytes) -> _Request:
    request: _Request = read_json(_decoder, body, "AdmissionReview of a create or update").request
    return request


def answer(request: _Request, **response: object) -> bytes:
    return msgspec.json.encode(
        {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **response},
        }
    )


def refusal(request: _Request, code: int, reason: str, message: str) -> bytes:
    status = {"code": code, "reason": reason, "message": shorten(message, LONGEST_MESSAGE)}
    return answer(request, allowed=False, status=status)


class Admission:
    largest_review = 16 << 20
    """An API server takes objects of up to 3 MiB, and an update's review holds two, as JSON."""

    def __init__(self, hook: Hook) -> None:
        self._hook, view = hook, hook.view
        self._kind = _Kind(
            group=group_of(view), version=view.__api__.rpartition("/")[2], kind=view.__kind__
        )
        self._decode = decoder_of(view)
        self._reviewed_part = _reviewed_part(view)
        self._is_async = inspect.iscoroutinefunction(hook.function)
        # Each function has its own threads, so that one which hangs holds up no other.
        self._threads = ThreadPoolExecutor(_THREADS, hook.path)

    async def review(self, body: bytes) -> tuple[str, bytes]:
        """The outcome, for the metrics, and the answer."""
        request = read_request(body)
        if request.kind != self._kind:
            raise Malformed(
                f"this path reviews only {self._kind.kind} in {self._hook.view.__api__}"
            )
        try:
            return "allowed", answer(request, allowed=True, **await self._decide(request))
        except TerminalError as error:
            reason = "BadRequest" if error.reason == _NO_REASON_GIVEN else error.reason
            return "refused", refusal(request, 400, reason, str(error))
        except (Exception, SystemExit) as error:
            name = f"{request.namespace}/{request.name}".removeprefix("/")
            message = report_bug(
                error, self._hook.path, name, is_secret=self._kind.kind == "Secret"
            )
            return "failed", refusal(request, 500, "InternalError", message)

    async def _decide(self, request: _Request) -> dict[str, str]:
        """Returns what to add to an answer that allows the request, or raises `TerminalError`."""
        hook, old = self._hook, self._read_old(request)
        try:
            obj = self._decode(request.object)
        except msgspec.ValidationError as error:
            raise TerminalError(
                f"this {self._kind.kind} does not fit the view of {hook.controller.name}: {error}"
            ) from None
        # The API server only compares whole top-level fields, of which the view may declare little.
        is_same = old is not None and self._reviewed_part(old) == self._reviewed_part(obj)
        if is_same and hook.selector.matches(decode_head(request.old_object).metadata.labels):
            return {}
        if self._is_async:
            result = await hook.function(obj, old)  # type: ignore[misc]
        else:
            loop = asyncio.get_running_loop()
            result = await loop.run_in_executor(self._threads, _call, hook.function, obj, old)
        if result is None:
            return {}
        if hook.verb == "validate":  # to ignore a `return False` would admit the object
            raise TypeError("a `validate` function returns nothing: raise TerminalError to refuse")
        if (sent := self._decode(request.object)) != obj:  # it has edited a map or list in place
            obj = sent
        if not (operations := _json_patch(obj, result, request.object)):
            return {}
        patch = b64encode(msgspec.json.encode(operations)).decode()
        return {"patchType": "JSONPatch", "patch": patch}

    def _read_old(self, request: _Request) -> Resource | None:
        """An old object that does not fit the view counts as none, so that it can be repaired."""
        try:
            return None if request.operation == "CREATE" else self._decode(request.old_object)
        except msgspec.ValidationError:
            return None


def _call(function: Callable[[Any, Any], object], obj: Resource, old: Resource | None) -> object:
    try:
        return function(obj, old)
    except StopIteration as error:  # a future cannot carry this, and would never finish
        raise RuntimeError("the function raised StopIteration") from error


def _reviewed_part(view: type[Resource]) -> Callable[[Resource], object]:
    """Picks the fields of a view that a user edits."""
    shape = shape_for(view)
    metadata = shape.parts["metadata"].json_names
    return attrgetter(
        "metadata.name",
        *(f"metadata.{name}" for name in metadata if metadata[name] in EDITABLE_METADATA),
        *(name for name in shape.json_names if name not in ("metadata", "status")),
    )


def _json_patch(obj: Resource, result: object, raw: msgspec.Raw) -> list[Patch]:
    """What `ctx.patch` would change for this result, as the JSON patch that admission takes."""
    if isinstance(result, type(obj)):
        result = msgspec.structs.asdict(result)
    if not isinstance(result, dict):
        raise TypeError(
            f"a `mutate` function returns a {type(obj).__name__}, a dictionary or None, "
            f"and not a {type(result).__name__}"
        )
    if not (change := Change(obj, result, status=False)):
        return []
    sent = msgspec.json.decode(raw)
    return list(_operations(sent, change.against(sent), ""))


def _operations(value: Patch, merge_patch: Patch, pointer: str) -> Iterator[Patch]:
    for name, part in merge_patch.items():
        path = f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"
        if isinstance(part, dict) and isinstance(value.get(name), dict):
            yield from _operations(value[name], part, path)
        elif part is not None:  # `add` also replaces
            yield {"op": "add", "path": path, "value": merged(None, part)}
        elif name in value:
            yield {"op": "remove", "path": path}
