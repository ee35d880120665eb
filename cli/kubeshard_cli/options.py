"""Generates click options from `Settings`, and holds the other options that commands share."""

import math
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from kubeshard.settings import Declaration, Settings, declarations_for, flag_of, variable_of

F = TypeVar("F", bound=Callable[..., Any])
Option = Callable[[Any], Any]


class _Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("it is not a number", param, ctx)
        return number


class WithControllerFlags(click.Command):
    """Also takes `--name value` for each setting that a chosen controller declares."""

    ignore_unknown_options = allow_extra_args = True

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            from kubeshard.api.controller_settings import declared
            from kubeshard.runtime.loading import load_controllers

            given: dict[str, list[str]] = {}
            words = iter(ctx.args)
            for word in words:
                if not word.startswith("-"):
                    raise click.ClickException(
                        f"unexpected argument {word}: to choose controllers, use --controllers"
                    )
                flag, equals, value = word.partition("=")
                given.setdefault(flag, []).append(value if equals else next(words, ""))
            os.environ.update({variable_of(flag): ",".join(given[flag]) for flag in given})
            load_controllers(ctx.params["controllers"] or ())
            for flag in given:
                if not (flag.startswith("--") and variable_of(flag) in declared):
                    raise click.ClickException(
                        f"no such option: {flag}. See --help, and the chosen controllers' settings."
                    )
        return super().invoke(ctx)


def options(*chosen: Option) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(chosen):
            command = option(command)
        return command

    return decorate


def _names(_context: object, _option: object, text: str | None) -> tuple[str, ...] | None:
    return tuple(filter(None, map(str.strip, text.split(",")))) if text else None


def _shards(context: object, option: object, text: str | None) -> tuple[int, ...] | None:
    shards: set[int] = set()
    for part in _names(context, option, text) or ():
        bounds = re.fullmatch(r"(\d{1,3})(?:\s*-\s*(\d{1,3}))?", part)
        if not bounds or not (span := range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)):
            raise click.BadParameter(f"{part!r} is not a shard or a range; write them as 0-3,7")
        shards.update(span)
    return tuple(sorted(shards)) or None


def _option(name: str, declaration: Declaration) -> Option:
    """The option has no default of its own, so a command can tell that it was not given."""
    annotation = Settings.__annotations__[name]
    kind: click.ParamType[Any] | None = None
    if declaration.choices:
        kind = click.Choice(declaration.choices, case_sensitive=False)
    elif declaration.bounds:
        kind = (_Number if annotation is float else click.IntRange)(*declaration.bounds)
    return click.option(
        flag_of(name),
        type=kind,
        callback={tuple[str, ...]: _names, tuple[int, ...]: _shards}.get(annotation),
        help=declaration.help,
        metavar=declaration.metavar,
        envvar=variable_of(name),
        show_envvar=True,
    )


def with_settings(command: F) -> F:
    """Adds an option for each field of `Settings` that names this command."""
    declarations = declarations_for(command.__name__.replace("_", "-"))
    return options(*(_option(name, each) for name, each in declarations.items()))(command)


CLUSTER = click.option("--cluster", help="A cluster's name, or a glob.", metavar="NAME")
JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
VIEW = (CLUSTER, click.option("--namespace", "-n", metavar="NAME"), JSON)
