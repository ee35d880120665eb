"""Rewrites a Lua file so that it needs no `require`, and costs little in calls that do not use it.

Redis runs a script's whole source in every call, and keeps nothing in between. Building all the
modules' functions and tables each time would take longer than the script's own work. So:

- A Lua module is built only when the script first uses it.
- A constant or a Redis key from a Python module becomes an expression, in place.

No line is added or removed, so that an error can be traced to its file and line.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from importlib import import_module
from typing import Any

from kubeshard.store.keys import RedisKey

REQUIRE = re.compile(r"require\('([\w.]+)'\)")

_IMPORT = re.compile(rf"^local (\w+) = {REQUIRE.pattern}$", re.M)
# A comment, a string, a name with all its fields, or a bracket or comma. The rest stays as it is.
_TOKEN = re.compile(
    r"""(--.*|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])[A-Za-z_][\w.]*|[(){},])"""
)


def field_of(module: str) -> str:
    """Its name in the table `modules`, which builds a missing one; see `scripts.py`."""
    return module.replace(".", "_")


def link(lua: str, lua_modules: Mapping[str, str], functions: dict[str, str]) -> str:
    """Adds to `functions` those that read and make messages. They are built like modules."""
    imports = dict(_IMPORT.findall(lua))
    tokens = iter(_TOKEN.split(_with_sized_table(_IMPORT.sub("", lua))))
    return "".join(_File(imports, lua_modules, functions).rewrite(tokens, ends=()))


def _with_sized_table(lua: str) -> str:
    """Lists a module's functions in its table, which otherwise has to grow several times."""
    if not (returned := re.search(r"^return (\w+)\n\Z", lua, re.M)):
        return lua
    names = re.findall(rf"^function {returned[1]}\.(\w+)", lua, re.M)
    start = f"\nlocal {returned[1]} = {{"
    return lua.replace(start, start + "".join(f"{name} = nil, " for name in names), 1)


class _File:
    def __init__(
        self, imports: dict[str, str], lua_modules: Mapping[str, str], functions: dict[str, str]
    ) -> None:
        self._imports = imports
        self._lua_modules = lua_modules
        self._functions = functions

    def rewrite(self, tokens: Iterator[str], ends: Collection[str]) -> list[str]:
        """Takes tokens up to and including one of `ends` that is outside any brackets."""
        result = []
        for token in tokens:
            alias, dot, fields = token.partition(".")
            module = self._imports.get(alias)
            if module and not dot and "\nreturn function" not in self._lua_modules.get(module, ""):
                module = None  # a table's field of the same name
            if token in ("(", "{"):
                result += [token, *self.rewrite(tokens, ends=(")", "}"))]
            elif module is None:
                result.append(token)
            elif module in self._lua_modules:
                result.append(f"modules.{field_of(module)}{dot}{fields}")
            else:
                name, _, action = fields.partition(".")
                value = getattr(import_module(f"{__package__}.{module}"), name)
                result.append(self._from_python(name, value, action, tokens))
            if token in ends:
                break
        return result

    def _from_python(self, name: str, value: Any, action: str, tokens: Iterator[str]) -> str:
        if isinstance(value, RedisKey):
            return self._key(name, value, tokens)
        if not action:
            return json.dumps(value)
        fields = value.__match_args__
        if action == "read":
            named = ", ".join(f"{field} = a[{at}]" for at, field in enumerate(fields, 1))
            body = f"function(a) return {{ {named} }} end"
        else:
            body = f"function(t) return {{ t.{', t.'.join(fields)} }} end"
        self._functions[f"{action}_{name}"] = body
        return f"modules.{action}_{name}"

    def _key(self, name: str, key: RedisKey, tokens: Iterator[str]) -> str:
        first, *rest = re.split(r"{\w+}", key.template)
        # A script declares one key, which is its area's prefix. So one script serves every
        # partition.
        terms = ["PREFIX", json.dumps(first)]
        end = next(tokens, "") + next(tokens, "") if rest else ")"
        for literal in rest:
            if end not in ("(", ","):
                break
            *argument, end = self.rewrite(tokens, ends=(",", ")"))
            terms += [f"({''.join(argument)})", json.dumps(literal)]
        if end != ")" or len(terms) != 2 * (1 + len(rest)):
            raise TypeError(f"keys.{name} takes one argument for each part of {key.template!r}")
        return "(" + " .. ".join(term for term in terms if term != '""') + ")"
