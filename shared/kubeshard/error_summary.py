"""Describes an exception without its message, which may quote a value from a Secret."""

import sysconfig
import traceback
from pathlib import Path

from kubeshard.errors import ApiError, KubeshardError
from kubeshard.shortening import shorten

_LONGEST = 160
_NOT_THE_AUTHORS = (
    "<",
    str(Path(__file__).parent) + "/",
    sysconfig.get_path("stdlib") + "/asyncio",
)


def summarize(error: BaseException) -> str:
    """Such as `KeyError at team.py:31`, or `ApiError 409 Conflict at team.py:40`."""
    what = type(error).__name__
    if isinstance(error, ApiError):
        what = f"{what} {error.code} {error.reason}".rstrip()
    # The first frame is the one that has caught the exception.
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)][
        1:
    ]
    if isinstance(error, KubeshardError):  # the call that led to it says more than our own `raise`
        places = [each for each in places if not each[0].startswith(_NOT_THE_AUTHORS)]
    if places:
        file, line = places[-1]
        what += f" at {Path(file).name}:{line}"
    return shorten(what, _LONGEST).encode(errors="replace").decode()
