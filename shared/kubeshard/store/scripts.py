"""Puts a Redis script together from Lua modules.

Redis has no `require`, so this module provides it. A Lua file names what it uses with lines such
as `local leases = require('workqueue.leases')`. That is the file `workqueue/leases.lua` or, if
there is none, the Python module of that name, whose constants, messages and Redis keys are then
turned into Lua. The script's own file returns its result.
"""

import json
import re
from functools import cache, partial
from hashlib import sha1
from importlib import import_module
from importlib.resources import files
from typing import Any, NamedTuple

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
        begun = [(at, name) for name, at in self.first_lines.items() if at <= line]
        first, module = max(begun, default=(1, "generated"))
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
    # With a shebang, a replica or a full server refuses the script before its first write.
    text, first_lines = "#!lua flags=allow-oom\n" if when_full else "#!lua\n", {}
    functions = {"PREFIX": "KEYS[1]"}
    inlined = {name: _inline(lua, functions) for name, lua in sources.items() if lua is not None}
    text += "".join(f"local {name} = {lua}\n" for name, lua in functions.items())
    for name, lua in inlined.items():
        first_lines[name] = text.count("\n") + 1
        body = _REQUIRE.sub(lambda found: _variable(found[1]), lua)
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


def _inline(lua: str, functions: dict[str, str]) -> str:
    """Replaces all that a Lua file takes from Python modules.

    Redis runs a script's whole source in every call, so tables of declarations would be built anew
    each time. Instead, a constant or a key's name becomes a literal. A function, which builds a
    key's name or reads or makes a message, is added to `functions` and called by its name there.
    """
    for line, alias, module in re.findall(r"^(local (\w+) = require\('([\w.]+)'\))", lua, re.M):
        if read_lua(module) is None:
            declared = vars(import_module(f"{__package__}.{module}"))
            mention = rf"(?<![\w.]){alias}\.([A-Z]\w*)(?:\.(read|new))?"
            lua = re.sub(mention, partial(_as_lua, declared, functions), lua.replace(line, ""))
    return lua


def _as_lua(declared: dict[str, Any], functions: dict[str, str], mention: re.Match[str]) -> str:
    name, action = mention.groups()
    value = declared[name]
    if action:
        name, fields = f"{action}_{name}", value.__match_args__
        if action == "read":
            named = ", ".join(f"{field} = a[{at}]" for at, field in enumerate(fields, 1))
            functions[name] = f"function(a) return {{ {named} }} end"
        else:
            functions[name] = f"function(t) return {{ t.{', t.'.join(fields)} }} end"
        return name
    if not isinstance(value, RedisKey):
        return json.dumps(value)
    first, *rest = re.split(r"{(\w+)}", value.template)
    # A script declares one key, which is its area's prefix. So one script serves every partition.
    start = f"(PREFIX .. {json.dumps(first)})"
    if not rest:
        return start
    terms = [json.dumps(piece) if at % 2 else piece for at, piece in enumerate(rest) if piece]
    joined = " .. ".join([start, *terms])
    functions[f"key_{name}"] = f"function({', '.join(rest[::2])}) return {joined} end"
    return f"key_{name}"
