"""The manual's examples run, its links lead somewhere, and its signatures are those of the code.

An example that takes the `kubeshard` fixture needs servers, so here it is only defined.
"""

import ast
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import kubeshard
from kubeshard import Context, testing
from kubeshard.api import controller_settings
from kubeshard.reconcile.backend import RateLimit
from kubeshard.reconcile.client import Client
from kubeshard_cli.sandbox.playground import Playground

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "api.md").read_text()
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)

PUBLIC = {name: getattr(module, name) for module in (kubeshard, testing) for name in module.__all__}
ROOTS = PUBLIC | {"ctx": Context, "kubeshard": Playground, "Client": Client, "RateLimit": RateLimit}
# Authors do not call `owner_sources`, so the reference only says who does.
CALLS = {f"ctx.{name}" for name in vars(Context) if name[0] != "_"} - {"ctx.owner_sources"}


def documented_signatures():
    """Each is a paragraph of bold code, or a call in the first column of a table."""
    found = re.findall(r"^\*\*`([^`]+)`\*\*$", REFERENCE, re.MULTILINE)
    for cell in re.findall(r"^\| (`.*?`) \|", REFERENCE, re.MULTILINE):
        calls = re.findall(r"`([\w.]+\(.*?\))`", cell)
        found += [call for call in calls if name_in(call).partition(".")[0] in ROOTS]
    return [" ".join(each.split()) for each in found]


def name_in(signature):
    return re.match(r"[\w.]+", signature)[0]


def parameters_of(function):
    """As the reference writes them, without `self` and without types."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("'", '"').replace("<factory>", "{}")


def result_of(function):
    """The return type, without the names of modules."""
    text = inspect.formatannotation(function.__annotations__["return"])
    return re.sub(r"Optional\[(.*)\]", r"\1 | None", re.sub(r"\w+\.|[~']", "", text))


def actual(documented):
    """The code's own version of a signature. The reference may leave out the result's type."""
    name = name_in(documented)
    root, _, attribute = name.partition(".")
    if name == "ctx.key":  # set on the instance, where the examples read it
        return name
    target = getattr(ROOTS[root], attribute) if attribute else ROOTS[root]
    if isinstance(target, property):
        return f"{name}: {result_of(target.fget)}" if ":" in documented else name
    is_plain_error = getattr(target, "__init__", None) is Exception.__init__
    # Authors pass nothing to these.
    if is_plain_error or name in ("Context", "AsyncContext", "DaemonContext", "Fields", "Resource"):
        return name
    result = f" -> {result_of(target)}" if " -> " in documented else ""
    return name + parameters_of(target) + result


@pytest.mark.parametrize(
    "page",
    [
        "concepts.md",
        "api.md",
        "writes.md",
        "official-client.md",
        "async.md",
        "daemons.md",
        "crds.md",
        "admission.md",
    ],
)
def test_the_examples_of_a_page_run_as_one_program(page, monkeypatch):
    text, module = (DOCS / page).read_text(), ModuleType("manual")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(controller_settings, "declared", set())
    examples = list(EXAMPLE.finditer(text))
    assert examples
    for example in examples:
        padding = "\n" * text.count("\n", 0, example.start(1))  # a traceback gets the page's line
        exec(compile(padding + example[1], DOCS / page, "exec"), vars(module))


def test_the_signatures_are_those_of_the_code():
    documented = documented_signatures()
    assert documented == [actual(each) for each in documented]


def test_every_public_name_has_a_signature():
    names = {name_in(each) for each in documented_signatures()}
    assert {*PUBLIC, *CALLS} - names - {name.partition(".")[0] for name in names} == set()


def test_every_public_name_is_used_in_an_example():
    nodes = ast.walk(ast.parse("".join(EXAMPLE.findall(REFERENCE))))
    used = {ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
    assert {*PUBLIC, *CALLS} - used == set()


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    broken = []
    for page in (*DOCS.parent.glob("*.md"), *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
