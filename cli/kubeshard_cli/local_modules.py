"""Loads controllers and reports which of the author's files they use, for `run --reload`.

It runs as a program of its own, since Python cannot unload a module once it has been edited.
"""

import ast
import contextlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from kubeshard.errors import SetupError
from kubeshard.runtime.loading import load_controllers

_OURS = ("kubeshard", "kubeshard_cli", "kubeshard_producer")
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


class Report(msgspec.Struct):
    files: set[str]
    error: str = ""
    has_webhooks: bool = False


def _report(names: Sequence[str]) -> Report:
    report = Report({str(Path(name).resolve()) for name in names if name.endswith(".py")})
    try:
        report.has_webhooks = any(each.webhooks for each in load_controllers(names))
    except SetupError as error:
        report.error = str(error)
    # The files are searched for imports as well. That finds those inside functions, and modules
    # that have failed, which Python does not keep.
    loaded = [each for name, each in [*sys.modules.items()] if name.partition(".")[0] not in _OURS]
    pending = [(getattr(m, "__file__", None), getattr(m, "__package__", None)) for m in loaded]
    pending += [(file, None) for file in report.files] + [_locate(name, None) for name in names]
    searched = set()
    while pending:
        file, package = pending.pop()
        if isinstance(file, str) and (file, package) not in searched:
            searched.add((file, package))
            if _is_local(path := Path(file).resolve()):
                report.files.add(str(path))
                pending += [_locate(name, package) for name in _imports_in(path)]
    return report


def _is_local(path: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & {*path.parts}
    return path.suffix == ".py" and not (is_installed or path.is_relative_to(_STANDARD_LIBRARY))


def _imports_in(path: Path) -> Iterator[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (module := "." * node.level + (node.module or ""))
                prefix = f"{module}." if node.module else module
                yield from (prefix + each.name for each in node.names)


def _locate(name: str, package: str | None) -> tuple[str | None, str | None]:
    """A module's file and package, if it has them."""
    # Finding `a.b` imports `a`, which may raise anything.
    with contextlib.suppress(Exception):
        if name.partition(".")[0] not in _OURS and (
            spec := importlib.util.find_spec(name, package)
        ):
            return spec.origin if spec.has_location else None, spec.parent
    return None, None


if __name__ == "__main__":
    # The report goes to a file, since a controller may print while it is imported.
    Path(sys.argv[1]).write_bytes(msgspec.json.encode(_report(sys.argv[2:])))
