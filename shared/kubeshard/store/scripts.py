"""Puts a Redis script together from Lua modules.

Redis has no `require`, so this module provides it. A Lua file names what it uses with lines such
as `local leases = require('workqueue.leases')`. That is the file `workqueue/leases.lua` or, if
there is none, the Python module of that name, whose constants, messages and Redis keys are then
turned into Lua. The script's own file returns its result.

A required file returns a function, or a table that is used only as `leases.name`. Its top level
runs at the first use, if there is one, so it should only define things; see `linking.py`.
"""

import re
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from kubeshard.store import keys
from kubeshard.store.keys import Area
from kubeshard.store.linking import REQUIRE, field_of, link

_MAIN = """end
local modules = setmetatable({{ {room}}}, {{ __index = function(modules, wanted)
  local built = build(modules, wanted)
  modules[wanted] = built
  return built
end }})
local _ = modules.{first}
return modules.runtime.finish(modules.{script})
"""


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


@cache
def read_lua(module: str) -> str | None:
    path = files(__package__) / f"{module.replace('.', '/')}.lua"
    return path.read_text() if path.is_file() else None


@cache
def bundle(module: str, *, when_full: bool = False) -> Bundle:
    sources = _sources("runtime", module)
    area = _area_of(module, "".join(sources.values()))
    if area is Area.PARTITION:  # such a script first checks whether Redis has lost data
        sources = _sources("epoch") | sources
    functions: dict[str, str] = {}
    linked = {}
    for name, lua in sources.items():
        required = tuple((each, sources[each]) for each in REQUIRE.findall(lua) if each in sources)
        linked[name], used = _linked(lua, required)
        functions |= used
    # With a shebang, a replica or a full server refuses the script before its first write.
    text, first_lines = "#!lua flags=allow-oom\n" if when_full else "#!lua\n", {}
    text += "local PREFIX = KEYS[1]\nlocal function build(modules, wanted)\n"
    for name, lua in functions.items():
        text += f"if wanted == '{name}' then return {lua} end\n"
    for name, lua in linked.items():
        first_lines[name] = text.count("\n") + 1
        text += f"if wanted == '{field_of(name)}' then {lua}\nend\n"
    text += _MAIN.format(
        room="".join(f"{field_of(name)} = nil, " for name in sources),
        first="epoch" if area is Area.PARTITION else "runtime",
        script=field_of(module),
    )
    return Bundle(text, sha1(text.encode(), usedforsecurity=False).hexdigest(), area, first_lines)


@cache
def _linked(lua: str, required: tuple[tuple[str, str], ...]) -> tuple[str, dict[str, str]]:
    """A file's text, and the functions that it uses. Most files are part of many scripts."""
    functions: dict[str, str] = {}
    return link(lua, dict(required), functions), functions


def _sources(*modules: str) -> dict[str, str]:
    """These Lua files and all that they require, each after its own requirements."""
    found: dict[str, str] = {}
    seen = set()

    def add(module: str) -> None:
        if module not in seen:
            seen.add(module)
            if lua := read_lua(module):
                for required in REQUIRE.findall(lua):
                    add(required)
                found[module] = lua

    for module in modules:
        add(module)
    return found


def _area_of(module: str, lua: str) -> Area:
    areas = {getattr(keys, name).area for name in re.findall(r"keys(?<!\wkeys)\.([A-Z_]+)\b", lua)}
    if len(areas) > 1:
        raise TypeError(f"the script {module} uses the keys of more than one area")
    area: Area = areas.pop() if areas else Area.PARTITION
    return area
