"""Fills in the files under templates/.

Values are not escaped. That is safe because they are only numbers, and names that have been checked
to be DNS names.
"""

import re
from functools import cache
from importlib.resources import files

LISTED_ONE_BY_ONE = 2_000
"""Beyond this many pods their names are written as ranges, since a ConfigMap holds 1 MiB."""

_PLACEHOLDER = re.compile(r"\{\{\s*\.(\w+)\s*\}\}")


def fill(text: str, **values: object) -> str:
    """Replaces each `{{.Name}}`, the form that the original's override files use."""
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), text)


def render(template: str, **values: object) -> str:
    return fill(_text(template), **values)


@cache
def _text(template: str) -> str:
    return (files(__package__) / "templates" / template).read_text()
