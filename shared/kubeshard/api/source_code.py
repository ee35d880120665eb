"""Finds the source of functions and constants, without its comments and layout."""

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def function_source(code: CodeType) -> object:
    """Code that has no file, such as a dataclass's `__init__`, is described by its bytecode."""
    return _definitions(_text_of(code.co_filename)).get(code.co_firstlineno) or [
        (each.co_code, [c for c in each.co_consts if not isinstance(c, CodeType)])
        for each in with_nested(code)
    ]


def assignment_source(module: str, name: str) -> str:
    """The statements that assign a name at the top level of a module."""
    return _definitions(module_source(module)).get(name, "")


def module_source(module: str) -> str:
    return _text_of(getattr(sys.modules.get(module), "__file__", None) or "")


def _text_of(path: str) -> str:
    if not path.endswith(".py"):
        return ""
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int | str, str]:
    """Functions by the line on which they begin, and top-level assignments by their name."""
    found: defaultdict[int | str, str] = defaultdict(str)
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            line = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            found[line] += ast.unparse(node)
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                found[ast.unparse(target)] += ast.unparse(node)
    return dict(found)
