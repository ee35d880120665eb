"""A controller's own settings, given like any other: as a variable or as a flag."""

import os
from typing import TypeVar

import msgspec

from kubeshard.api.resource import Fields
from kubeshard.api.text_values import from_text
from kubeshard.errors import SetupError
from kubeshard.settings import variable_of

S = TypeVar("S", bound=Fields)

declared: set[str] = set()
"""The variables that loaded controllers read, so that the command line can refuse other flags."""


def read_settings(shape: type[S]) -> S:
    """The field `max_tries` is `KUBESHARD_MAX_TRIES` or `--max-tries`. Each needs a default."""
    values = {}
    for field in msgspec.structs.fields(shape):
        declared.add(variable := variable_of(field.name))
        if text := os.environ.get(variable, "").strip():
            try:
                values[field.name] = msgspec.convert(
                    text, field.type, strict=False, dec_hook=from_text
                )
            except msgspec.ValidationError as error:
                raise SetupError(
                    f"{variable} is not valid ({error}): correct or unset it"
                ) from None
    return shape(**values)
