"""A view's name in Redis is the same in every process, and changes when its meaning may."""

import json
import os
import subprocess
import sys

import pytest

from kubeshard import SetupError
from kubeshard.runtime.loading import load_controllers

SOURCE = """
import enum, functools, operator, os, re, threading
from typing import Annotated
from msgspec import Meta
from kubeshard import *
import helpers

class Colour(enum.Enum):
    RED = "red"

class Spec(Fields):
    colour: Colour | None = None
    a: str = ""
    b: str = ""
    zones: frozenset[str] = frozenset({"x", "y", "z", "w"})
    limits: dict[str, int] = field(default_factory=lambda: {"n": 1})
    names: Annotated[list[str], Meta(max_length=3)] = []

    @property
    def short(self):
        return self.a[:5]

    def only_for_the_reconcile(self):
        return "one"

class Thing(Resource, api="example.com/v1"):
    spec: Spec

class Options(Fields):
    suffix: str = ""
    token: str = ""

OPTIONS = read_settings(Options)
LOCK = threading.Lock()

class Prefixed:
    def __init__(self, prefix):
        self.prefix = prefix

    def __call__(self, thing):
        return self.prefix + thing.spec.a

    def key(self, thing):
        return self.prefix

@functools.cache
def tidy(text):
    return PATTERN.sub("-", text)

def key(thing):  # a comment
    with LOCK:
        parts = tidy(thing.spec.short), helpers.team(), LABEL, os.getenv("AREA", ""), OPTIONS.suffix
    return "/".join(parts) if thing.spec.b in {"p", "q", "r"} else None

controllers = [
    Controller("function", Thing, key=key),
    Controller("getter", Thing, key=operator.attrgetter("spec.a")),
    Controller("instance", Thing, key=Prefixed("one")),
    Controller("method", Thing, key=Prefixed("uno").key),
    Controller("plain", Thing),
]
PATTERN = re.compile("[.]")
LABEL = os.environ.get("LABEL", "")

def reconcile(thing, ctx):
    return 80

print(__import__("json").dumps({c.name: c.own_view.name for c in controllers}))
"""
HELPERS = "def team():\n    return 'red'\n"
EVERY = "function getter instance method plain"


def names(folder, edit=("", ""), **variables):
    (folder / "things.py").write_text(SOURCE.replace(*edit))
    (folder / "helpers.py").write_text(HELPERS.replace(*edit))
    command = [sys.executable, "-B", folder / "things.py"]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return names(tmp_path_factory.mktemp("unchanged"), PYTHONHASHSEED="1")


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ({"PYTHONHASHSEED": "2"}, ""),
        ({"PYTHONHASHSEED": "3", "KUBESHARD_TOKEN": "for workers", "HOSTNAME": "pod"}, ""),
        (("return 80", "return 8080"), ""),
        (("# a comment", "# another\n"), ""),
        (('return "one"', 'return "two"'), ""),
        (('RED = "red"', 'RED = "red"\n    BLUE = "blue"'), EVERY),
        (('"z", "w"', '"z"'), EVERY),
        (('{"n": 1}', '{"n": 2}'), EVERY),
        (("max_length=3", "max_length=4"), EVERY),
        (('attrgetter("spec.a")', 'attrgetter("spec.b")'), "getter"),
        (('Prefixed("one")', 'Prefixed("two")'), "instance"),
        (('Prefixed("uno")', 'Prefixed("dos")'), "method"),
        (("self.a[:5]", "self.a[:6]"), "function"),
        (('"[.]"', '"[._]"'), "function"),
        (("return 'red'", "return 'blue'"), "function"),
        ({"LABEL": "other"}, "function"),
        ({"AREA": "other"}, "function"),
        ({"KUBESHARD_SUFFIX": "other"}, "function"),
    ],
    ids=str,
)
def test_a_name_changes_exactly_when_the_meaning_may(tmp_path, unchanged, change, changed):
    if isinstance(change, dict):
        now = names(tmp_path, **{"PYTHONHASHSEED": "1"} | change)
    else:
        assert change[0] in SOURCE + HELPERS
        now = names(tmp_path, change, PYTHONHASHSEED="1")
    assert [name for name in now if now[name] != unchanged[name]] == changed.split()


def test_a_key_function_that_holds_a_lock_is_refused_at_start(tmp_path):
    (tmp_path / "locked.py").write_text(
        "import functools, threading\n"
        "from kubeshard import *\n"
        "class Pod(Resource, api='v1'): pass\n"
        "key = functools.partial(lambda lock, pod: 'a', threading.Lock())\n"
        "pods = Controller('pods', Pod, key=key)\n"
        "pods.reconcile(print)\n"
    )
    with pytest.raises(SetupError, match="a key function or default of Pod holds a lock"):
        load_controllers([str(tmp_path / "locked.py")])
