"""What is around every script, as Redis itself runs it: its modules, keys and epoch."""

from functools import cache

import pytest

from kubeshard.store import keys, scripts
from kubeshard.store.connection import Store
from kubeshard.store.scripts import Script

KEYS = "local keys = require('keys')\n"
COUNTER = (
    KEYS
    + """local counter = { builds = redis.call('INCR', keys.LEASES) }
function counter.twice(n) return 2 * n end
return counter
"""
)


@pytest.fixture
def run(sandbox, monkeypatch):
    def run(main, **args):
        files = {"main": main, "counter": COUNTER}
        monkeypatch.setattr(scripts, "read_lua", lambda name: files.get(name) or read_lua(name))
        return store.run(Script("main"), **args)

    read_lua = scripts.read_lua
    monkeypatch.setattr("kubeshard.store.connection.bundle", cache(scripts.bundle.__wrapped__))
    store = Store(sandbox.redis(prepared=False).url, 1)
    return run


def test_a_module_is_built_once_and_only_if_it_is_used(run):
    main = """local counter = require('counter')
local runtime = require('runtime')
if runtime.args.uses then return { counter.twice(counter.builds), counter.builds } end
"""
    assert run(main, uses=False) is None
    assert run(main, uses=True) == [2, 1]


def test_strings_comments_and_fields_that_look_like_a_module_are_left_alone(run):
    main = """local counter = require('counter')
local t = { counter = { builds = 7 } } -- it's not counter.builds (
return { t.counter.builds, 'counter.builds )', "it's" .. '\\'counter.x', 'n' .. counter.builds }
"""
    assert run(main) == [7, b"counter.builds )", b"it's'counter.x", b"n1"]


def test_a_key_has_the_same_name_as_in_python_whatever_its_arguments_look_like(run):
    main = "return keys.DUE(\n false or 'a,(', math.max(1, 2), #{ 1, 2, 3 }, keys.STATE('s')\n)"
    assert run(KEYS + main).decode() == keys.DUE.name("a,(", 2, 3, keys.STATE.name("s"))


@pytest.mark.parametrize("use", ["keys.OBJECTS('a')", "keys.OBJECTS(1, 2, 3)", "keys.STATE"])
def test_a_key_with_the_wrong_number_of_arguments_is_refused(run, use):
    with pytest.raises(TypeError, match="takes one argument for each part of"):
        run(f"{KEYS}return {use}\n")
