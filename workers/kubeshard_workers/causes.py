"""Reduces an error to its cause, so that keys that fail for the same reason are listed together."""

import re
from http import HTTPStatus

from kubeshard.key import Key

_GAP = "…"
_WORD = re.compile(r"\w[\w-]*")
# A word with a digit is mostly an id, an address or an amount. These are not: a type's name, an
# HTTP status, an API version and an API group.
_STATUS = "|".join(str(each.value) for each in HTTPStatus if each >= HTTPStatus.BAD_REQUEST)
_VARIES = re.compile(rf"(?!([A-Z]\w*[a-z]\d?|{_STATUS}|v\d((alpha|beta)\d)?|.*k8s)$).*\d")
_GAPS_IN_A_ROW = re.compile(rf"{_GAP}([./:]{_GAP})+")


def cause_of(key: Key, error: str) -> str:
    """The error with a gap in place of the key's own names, and of ids and numbers."""
    for name in filter(None, (key.name, key.cluster)):
        if not _WORD.fullmatch(name):
            error = error.replace(name, _GAP)
    own_words = {key.cluster, *key.name.split("/")}
    of_dependent = key.name.rpartition("/")[2] + "-"

    def kept(match: re.Match[str]) -> str:
        word = match[0]
        is_own = word in own_words or word.startswith(of_dependent)
        return _GAP if is_own or _VARIES.match(word) else word

    return _GAPS_IN_A_ROW.sub(_GAP, _WORD.sub(kept, error))
