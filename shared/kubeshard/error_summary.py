"""Describes an exception without its message, which may quote a value from a Secret."""

import sys
import traceback
from pathlib import Path

from kubeshard.errors import ApiError
from kubeshard.shortening import shorten

_LONGEST = 160
# The call that has led into one of these says more than the line in it that has raised.
_PASSED_OVER = sys.stdlib_module_names | {"kubeshard", "kubernetes", "pydantic"}


def summarize(error: BaseException) -> str:
    """Such as `KeyError at team.py:31`, or `ApiError 409 Conflict at team.py:40`."""
    what, place = type(error).__name__, ""
    if isinstance(error, ApiError):
        what = f"{what} {error.code} {error.reason}".rstrip()
    # The first frame is the one that has caught the exception.
    for frame, line in list(traceback.walk_tb(error.__traceback__))[1:]:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PASSED_OVER:
            place = f" at {Path(frame.f_code.co_filename).name}:{line}"
    return shorten(what + place, _LONGEST).encode(errors="replace").decode()
