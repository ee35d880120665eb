"""Turns the API server's Status objects into errors that say what to do."""

import re

import msgspec

from kubeshard.errors import ApiError

EXPIRED = 410
TOO_NEW = "ResourceVersionTooLarge"

_SECRETS = re.compile(r"/api/v1/(namespaces/[^/]+/)?secrets\b")
_REMEDIES = {401: "Renew the credentials.", 403: "Grant that permission."}


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    name: str = ""
    causes: list[_Cause] = []
    retry_after_seconds: int = 0


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


def refusal(
    cluster: str, method: str, path: str, body: bytes, code: int = 0, retry_after: bytes = b""
) -> ApiError:
    """`code` is the HTTP status; an error inside a watch stream has only its own."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:  # a proxy's page, or the plain 404 of an unknown path
        status = _Status()
    code = code or status.code
    too_new = any(cause.reason == TOO_NEW for cause in status.details.causes)
    reason = TOO_NEW if too_new else status.reason
    if code == 404 and not status.details.name:  # it is the path that is unknown, not an object
        reason = "NotServed"
    path = path.partition("?")[0]
    # A validation message about a Secret can quote its values.
    detail = "" if _SECRETS.match(path) or not status.message else f": {status.message}"
    message = f"cluster {cluster} answered {code} {reason}".rstrip()
    # Quotas and admission policies answer 403 as well, and their own message is the remedy.
    remedy = _REMEDIES.get(code, "") if code != 403 or " cannot " in status.message else ""
    message += f" to {method} {path}{detail}. {remedy}"
    wait = int(retry_after) if retry_after.isdigit() else status.details.retry_after_seconds
    return ApiError(message.rstrip(), code, reason, wait, cluster)
