"""Output for people and for programs."""

from collections.abc import Iterable, Sequence

import click
import msgspec

from kubeshard.owners import OwnerKey


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns as kubectl prints them, which stay quick for thousands of rows."""
    cells = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def printable(text: str) -> str:
    """An owner reference may hold any text, which must not drive the terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def key_json(key: OwnerKey | None) -> dict[str, str] | None:
    return key and dict(zip(("apiVersion", "kind", "namespace", "name"), key[:4], strict=True))
