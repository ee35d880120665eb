"""Output for people and for programs."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

if TYPE_CHECKING:
    from kubeshard.owners import OwnerKey


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns as kubectl prints them, quick for thousands of rows. Empty without any."""
    cells = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(lines) if len(cells) > 1 else ""


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo(table(header, rows))


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def printable(text: str) -> str:
    """Escapes control characters, so that text from an object cannot control the terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def key_json(key: "OwnerKey | None") -> dict[str, str] | None:
    return key and dict(zip(("apiVersion", "kind", "namespace", "name"), key[:4], strict=True))
