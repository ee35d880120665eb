"""Shortens an error message without losing its cause, which often comes last."""

import re

_LONGEST_VALUE = 80
_GAP = " … "


def shorten(text: str, limit: int) -> str:
    """The API server quotes a refused value whole, between the field and the cause.

    So long values in braces go first, and then the middle of what is left.
    """
    if len(text) > limit:
        text = _without_long_values(text)
    if len(text) <= limit:
        return text
    half = (limit - len(_GAP)) // 2
    return text[:half] + _GAP + text[-half:]


def _without_long_values(text: str) -> str:
    kept, kept_until, depth, opened_at = [], 0, 0, 0
    for brace in re.finditer("[{}]", text):
        if brace[0] == "{":
            opened_at, depth = opened_at if depth else brace.end(), depth + 1
        elif depth:
            depth -= 1
            if not depth and brace.start() - opened_at > _LONGEST_VALUE:
                kept += [text[kept_until:opened_at], "…"]
                kept_until = brace.start()
    return "".join(kept) + text[kept_until:]
