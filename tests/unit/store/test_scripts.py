"""The Lua and the Python of the store agree on names.

In Lua a misspelt field is just nil, so Redis would complain only when it ran that very line.
"""

import ast
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

from kubeshard import store
from kubeshard.store import keys, scripts
from kubeshard.store.keys import Area, RedisKey
from kubeshard.store.scripts import Script, bundle
from tests.support.servers import ROOT

STORE = Path(store.__file__).parent
LUA = {
    ".".join(path.relative_to(STORE).with_suffix("").parts): path.read_text()
    for path in STORE.rglob("*.lua")
}
LUA_CODE = {module: re.sub(r"--.*", "", text) for module, text in LUA.items()}
SCRIPTS = sorted(
    {
        value.module
        for found in pkgutil.walk_packages(store.__path__, "kubeshard.store.")
        for value in vars(import_module(found.name)).values()
        if isinstance(value, Script)
    }
)
DECLARED_KEYS = {name for name, value in vars(keys).items() if isinstance(value, RedisKey)}


def fields_taken_from_python():
    """Each as (Lua module, Python module, field)."""
    return {
        (module, required, field)
        for module, code in LUA_CODE.items()
        for variable, required in re.findall(r"local (\w+) = require\('([\w.]+)'\)", code)
        if required not in LUA
        for field in re.findall(rf"\b{variable}\.([A-Z]\w*)", code)
    }


@pytest.fixture(scope="module")
def named_keys():
    in_lua = {field for _, required, field in fields_taken_from_python() if required == "keys"}
    in_python = {
        node.attr
        for folder in ("shared", "producer", "workers", "cli")
        for path in (ROOT / folder).rglob("*.py")
        if "keys." in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute) and node.attr.isupper()
        if ast.unparse(node.value) == "keys"
    }
    return in_lua | in_python


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_declared_script_bundles(script):
    bundled = bundle(script)
    assert list(bundled.first_lines)[-1] == script
    code = re.sub(r"--.*", "", bundled.source)
    assert re.findall(r"require\(|\b(?:keys|messages|timing)\.[A-Z]\w*", code) == []


def test_every_lua_file_is_part_of_a_script():
    bundled = {module for script in SCRIPTS for module in bundle(script).first_lines}
    assert LUA.keys() & bundled == LUA.keys() != set()


def test_every_key_that_is_named_is_declared(named_keys):
    assert named_keys - DECLARED_KEYS == set()


def test_every_declared_key_is_used(named_keys):
    assert DECLARED_KEYS - named_keys == set()


def test_what_lua_takes_from_a_python_module_exists_there():
    missing = [
        f"{module} uses {required}.{field}"
        for module, required, field in fields_taken_from_python()
        if not hasattr(import_module(f"kubeshard.store.{required}"), field)
    ]
    assert missing == []


def test_no_lua_mentions_the_keys_of_rq():
    assert [module for module, text in LUA.items() if re.search(r"\brq:", text)] == []


def test_a_script_that_mixes_areas_is_refused(monkeypatch):
    files = LUA | {
        "fleet_only": "local keys = require('keys')\nreturn keys.WORKERS\n",
        "mixed": "local keys = require('keys')\nreturn { require('fleet_only'), keys.LEASES }\n",
    }
    monkeypatch.setattr(scripts, "read_lua", files.get)
    assert bundle("fleet_only").area is Area.FLEET
    with pytest.raises(TypeError, match="the script mixed uses the keys of more than one area"):
        bundle("mixed")


@pytest.mark.parametrize("when_full", [False, True])
def test_a_line_of_a_bundle_is_traced_to_its_file_and_line(when_full):
    bundled = bundle("workqueue.exchange", when_full=when_full)
    numbered = list(enumerate(bundled.source.splitlines(), 1))
    first = min(bundled.first_lines.values())
    lines = {bundled.place_of(number): line for number, line in numbered[first - 1 :]}
    for module in LUA.keys() & bundled.first_lines.keys():
        for number, line in enumerate(LUA[module].splitlines(), 1):
            if not re.search(
                r"require\(|\w\.\w|finish|^local \w+ = {", line
            ):  # those are rewritten
                assert lines[f"{module.replace('.', '/')}.lua:{number}"].endswith(line)
