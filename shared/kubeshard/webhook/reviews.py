"""What admission and conversion share: reading a review, and reporting a function that fails."""

from typing import Any

import msgspec

from kubeshard.errors import KubeshardError
from kubeshard.log import log
from kubeshard.shortening import shorten

LONGEST_MESSAGE = 4000


class Malformed(KubeshardError):
    """The request is no review that this path can answer."""


def read_json(decoder: msgspec.json.Decoder[Any], body: bytes | msgspec.Raw, what: str) -> Any:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Malformed(f"this is no {what}: {shorten(str(error), 300)}") from None


def report_bug(error: BaseException, path: str, name: str, *, is_secret: bool = False) -> str:
    """Logs an unexpected error of the author's function, and returns what the user is told.

    The error's text may quote the object or the operator's own secrets. So only the log gets it,
    and for a Secret not even that.
    """
    kind = type(error).__name__
    details: dict[str, Any] = {} if is_secret else {"exc_info": error}
    log.error(f"the webhook has raised {kind}", webhook=path, name=name, **details)
    return f"the webhook has failed with {kind}: see the log of `kubeshard webhook`"
