"""Each setting is declared once, and the command line and the manual agree with that."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from kubeshard.settings import DECLARATIONS, Settings, flag_of, variable_of
from kubeshard_cli.main import main
from kubeshard_workers.controllers.replication.names import DEFAULT_INSTALLATION

MANUAL = Path(__file__).parents[2] / "docs" / "running.md"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in DECLARATIONS:
        monkeypatch.delenv(variable_of(name), raising=False)


def parse(name, *arguments):
    """The value that a command which takes this setting gets for it."""
    command = DECLARATIONS[name].commands[0]
    return main.commands[command].make_context(command, list(arguments)).params[name]


def documented_defaults():
    """The Default cell of each flag. In a row of several flags, it lists one value for each."""
    found = {}
    for row in re.finditer(r"^\| (`--.*?) \|(.*?)\|", MANUAL.read_text(), re.MULTILINE):
        flags, cell = re.findall(r"--[a-z-]+", row[1]), row[2].replace("`", "").strip().lower()
        found.update(zip(flags, cell.split(", ", len(flags) - 1), strict=False))
    return found


@pytest.mark.parametrize("name", DECLARATIONS)
def test_the_manual_gives_the_flag_and_its_default(name):
    assert documented_defaults().get(flag_of(name)) == DECLARATIONS[name].default_text


@pytest.mark.parametrize("name", DECLARATIONS)
def test_exactly_the_declared_commands_take_a_setting(name):
    taking = {
        command.name
        for command in main.commands.values()
        for option in command.params
        if option.opts == [flag_of(name)] and option.envvar == variable_of(name)
    }
    assert taking == set(DECLARATIONS[name].commands)


@pytest.mark.parametrize(
    ("name", "variable", "text", "value"),
    [
        ("controllers", "KUBESHARD_CONTROLLERS", "a, b.py,", ("a", "b.py")),
        ("kubeconfig", "KUBECONFIG", "a:b", "a:b"),
        ("shards", "KUBESHARD_SHARDS", "7,0-2", (0, 1, 2, 7)),
        ("http_port", "KUBESHARD_HTTP_PORT", "65535", 65535),
        ("cluster_qps", "KUBESHARD_CLUSTER_QPS", "0", 0),
        ("pass_timeout", "KUBESHARD_PASS_TIMEOUT", "0.5", 0.5),
        ("log_level", "KUBESHARD_LOG_LEVEL", "DEBUG", "debug"),
    ],
)
def test_a_flag_and_its_variable_give_the_same_value(monkeypatch, name, variable, text, value):
    assert parse(name) is None
    assert parse(name, flag_of(name), text) == value
    monkeypatch.setenv(variable, text)
    assert parse(name) == value


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("shard_count", "257", "not in the range 1<=x<=256"),
        ("concurrency", "1.5", "not a valid integer"),
        ("watch_silence", "0", "not in the range 0<x<=86400"),
        ("owner_jitter", "nan", "not a number"),
        ("log_format", "xml", "not one of 'auto', 'json', 'text'"),
    ],
)
def test_a_bad_value_is_refused(name, text, message):
    with pytest.raises(click.BadParameter, match=message):
        parse(name, flag_of(name), text)


def test_a_child_of_run_is_given_only_its_own_settings():
    values = Settings(concurrency=3).for_command("worker")
    assert values["concurrency"] == 3
    assert not {"workers", "watch_silence", "installation"} & values.keys()


def test_the_help_names_the_installation_that_replication_defaults_to():
    assert DECLARATIONS["installation"].default_text == DEFAULT_INSTALLATION


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("kubeshard.settings", {"click"}),
        ("kubeshard_cli.main", {"msgspec", "redis", "rq", "structlog", "yaml"}),
    ],
)
def test_declaring_the_settings_imports_nothing_slow(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not unwanted.intersection(loaded)
