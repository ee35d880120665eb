"""Turns the API server's Status objects into errors that say what to do."""

import re

import msgspec
from msgspec.structs import replace

from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube.paths import parse_path

EXPIRED = 410
TOO_NEW = "ResourceVersionTooLarge"
CACHE_NOT_READY = "StorageInitializing"
"""The reason of a 429 from one kind's watch cache, which says nothing about the server's load."""

_SECRETS = re.compile(r"/api/v1/(namespaces/[^/]+/)?secrets\b")
_REMEDIES = {401: "Renew the credentials.", 403: "Grant that permission."}


class Misrouted(ClusterUnavailable):
    """A 404 that says nothing about what the cluster holds, such as a proxy's own."""

    def __init__(self, answer: ApiError) -> None:
        super().__init__(
            f"{answer} That does not show that anything is missing from the cluster. "
            "Check the kubeconfig's server address, and any proxy in front of the API server.",
            answer.cluster,
        )


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    name: str = ""
    kind: str = ""
    causes: list[_Cause] = []
    retry_after_seconds: int = 0


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


def api_error(
    cluster: str, method: str, path: str, body: bytes, code: int = 0, retry_after: bytes = b""
) -> ApiError:
    """`code` is the HTTP status; an error inside a watch stream has only its own."""
    status = _status_in(body)
    code = code or status.code
    too_new = any(cause.reason == TOO_NEW for cause in status.details.causes)
    reason = TOO_NEW if too_new else status.reason
    if code == 404:
        reason = _what_is_missing(status, method, path)
    elif reason == "NotFound":  # the body contradicts the status line
        reason = ""
    elif code == 429 and status.message.startswith("storage is (re)initializing"):
        reason = CACHE_NOT_READY
    path = path.partition("?")[0]
    # A validation message about a Secret can quote its values.
    detail = "" if _SECRETS.match(path) or not status.message else f": {status.message}"
    message = f"cluster {cluster} answered {code} {reason}".rstrip()
    # Quotas and admission policies answer 403 as well, and their own message is the remedy.
    remedy = _REMEDIES.get(code, "") if code != 403 or " cannot " in status.message else ""
    message += f" to {method} {path}{detail}. {remedy}"
    wait = int(retry_after) if retry_after.isdigit() else status.details.retry_after_seconds
    error = ApiError(message.rstrip(), code, reason, wait, cluster)
    error.body = (
        msgspec.json.encode(replace(status, message=message)) if _SECRETS.match(path) else body
    )
    return error


def has_cause(error: ApiError, reason: str) -> bool:
    """Whether the API server has given that reason among the causes of its refusal."""
    return any(cause.reason == reason for cause in _status_in(error.body).details.causes)


def is_overload(error: ApiError) -> bool:
    """A disruption budget refuses an eviction with a 429 too, which is no sign of overload."""
    return error.code == 429 and not has_cause(error, "DisruptionBudget")


def _status_in(body: bytes) -> _Status:
    try:
        return msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:  # a proxy's page, or the plain 404 of an unknown path
        return _Status()


def _what_is_missing(status: _Status, method: str, path: str) -> str:
    """The reason for a 404. It is `NotFound` only if the API server names the object asked for.

    It is empty if the answer proves nothing: the API server and a proxy use the very same words,
    `404 page not found`, for a path that they do not know.
    """
    details, target = status.details, parse_path(path)
    if status.reason != "NotFound" or not details.name or not target:
        return ""
    if details.kind == "namespaces" and details.name == target.namespace:
        return "NamespaceNotFound"
    # Some aggregated APIs put the namespace before the name.
    if details.name in (target.name, f"{target.namespace}/{target.name}"):
        return "NotFound"
    # A create can need another object, such as the Pod that a token is bound to.
    return "DependencyNotFound" if method == "POST" else ""
