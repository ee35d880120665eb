"""Shortens an error message without losing its cause, which often comes last."""

import re

_LONGEST_VALUE = 80
_GAP = " … "


def shorten(text: str, limit: int) -> str:
    """Cuts `text` down to `limit` characters.

    The API server's messages quote the whole rejected value, between the field's name and the
    cause. So long values in braces are removed first, and then the middle of what is left.
    """
    if len(text) > limit:
        text = _without_long_values(text)
    if len(text) <= limit:
        return text
    half = (limit - len(_GAP)) // 2
    return text[:half] + _GAP + text[-half:]


def _without_long_values(text: str) -> str:
    pieces, copied_until, depth, opened_at = [], 0, 0, 0
    for brace in re.finditer("[{}]", text):
        if brace[0] == "{":
            opened_at, depth = opened_at if depth else brace.end(), depth + 1
        elif depth:
            depth -= 1
            if not depth and brace.start() - opened_at > _LONGEST_VALUE:
                pieces += [text[copied_until:opened_at], "…"]
                copied_until = brace.start()
    return "".join(pieces) + text[copied_until:]
