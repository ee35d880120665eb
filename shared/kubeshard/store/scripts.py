"""Puts a Redis script together from Lua modules.

Redis has no `require`, so this module provides it. A Lua file names what it uses with lines such
as `local leases = require('workqueue.leases')`. That is the file `workqueue/leases.lua` or, if
there is none, the Python module of that name, whose constants, messages and Redis keys are then
turned into Lua. The script's own file returns its result.
"""

import json
import re
from functools import cache
from hashlib import sha1
from importlib import import_module
from importlib.resources import files
from typing import NamedTuple

from kubeshard.store import keys
from kubeshard.store.keys import Area, RedisKey

_REQUIRE = re.compile(r"require\('([\w.]+)'\)")


class Script(NamedTuple):
    module: str
    runs_when_full: bool = False
    """Set it only for a script that frees memory, keeps leases alive or merely reports."""


class Bundle(NamedTuple):
    source: str
    digest: str
    area: Area
    first_lines: dict[str, int]
    """Where each Lua file begins in `source`."""

    def place_of(self, line: int) -> str:
        """The file and line that a line of `source` came from."""
        first, module = max((at, name) for name, at in self.first_lines.items() if at <= line)
        return f"{module.replace('.', '/')}.lua:{line - first + 1}"


def read_lua(module: str) -> str | None:
    path = files(__package__) / f"{module.replace('.', '/')}.lua"
    return path.read_text() if path.is_file() else None


@cache
def bundle(module: str, *, when_full: bool = False) -> Bundle:
    sources = _sources("runtime", module)
    area = _area_of(module, "".join(filter(None, sources.values())))
    if area is Area.PARTITION:  # such a script first checks whether Redis has lost data
        sources = _sources("epoch", module)
    used = "".join(filter(None, sources.values()))
    # With a shebang, a replica or a full server refuses the script before its first write.
    text, first_lines = "#!lua flags=allow-oom\n" if when_full else "#!lua\n", {}
    for name, lua in sources.items():
        first_lines[name] = text.count("\n") + 1
        body = _from_python(name, used) if lua is None else lua
        body = _REQUIRE.sub(lambda found: _variable(found[1]), body)
        text += f"local {_variable(name)} = (function() {body}\nend)()\n"
    text += f"return {_variable('runtime')}.finish({_variable(module)})\n"
    return Bundle(text, sha1(text.encode(), usedforsecurity=False).hexdigest(), area, first_lines)


def _sources(*modules: str) -> dict[str, str | None]:
    """These modules and all that they require, each after its own requirements."""
    found: dict[str, str | None] = {}

    def add(module: str) -> None:
        if module not in found:
            lua = read_lua(module)
            for required in _REQUIRE.findall(lua or ""):
                add(required)
            found[module] = lua

    for module in modules:
        add(module)
    return found


def _area_of(module: str, lua: str) -> Area:
    areas = {getattr(keys, name).area for name in re.findall(r"\bkeys\.([A-Z_]+)\b", lua)}
    if len(areas) > 1:
        raise TypeError(f"the script {module} uses the keys of more than one area")
    area: Area = areas.pop() if areas else Area.PARTITION
    return area


def _variable(module: str) -> str:
    return f"module_{module.replace('.', '_')}"


def _from_python(module: str, lua: str) -> str:
    """Only the names that the script mentions, since Redis builds the table anew in each call."""
    declared = vars(import_module(f"{__package__}.{module}"))
    mentioned = sorted(declared.keys() & set(re.findall(r"\.([A-Z]\w*)", lua)))
    if module == "keys":
        mentioned = sorted(set(re.findall(r"\bkeys\.([A-Z_]+)\b", lua)))
    fields = ", ".join(f"{name} = {_as_lua(declared[name])}" for name in mentioned)
    return f"return {{ {fields} }}"


def _as_lua(value: object) -> str:
    if isinstance(value, RedisKey):
        # A script's one declared key is its area's prefix.
        pieces = re.split(r"{(\w+)}", value.template)
        terms = [piece if i % 2 else json.dumps(piece) for i, piece in enumerate(pieces) if piece]
        name = " .. ".join(["KEYS[1]", *terms])
        return f"function({', '.join(pieces[1::2])}) return {name} end" if pieces[1:] else name
    if names := getattr(value, "__match_args__", None):
        named = ", ".join(f"{name} = a[{position}]" for position, name in enumerate(names, 1))
        ordered = ", ".join(f"t.{name}" for name in names)
        read, new = (
            f"function(a) return {{ {named} }} end",
            f"function(t) return {{ {ordered} }} end",
        )
        return f"{{ read = {read}, new = {new} }}"
    return json.dumps(value)
