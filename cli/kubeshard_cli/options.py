"""Every setting, as a flag and as a variable. The defaults are those of `Settings`."""

import math
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from kubeshard.settings import variable_of

F = TypeVar("F", bound=Callable[..., Any])
Option = Callable[[Any], Any]

MOST_SHARDS = 256
PORT = click.IntRange(1, 65535)


class _Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("it is not a number", param, ctx)
        return number


_SECONDS = _Number(0, 86400, min_open=True)


def setting(flag: str, help: str, **details: Any) -> Option:
    return click.option(flag, help=help, envvar=variable_of(flag), show_envvar=True, **details)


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


CONTROLLERS = setting(
    "--controllers",
    "Comma-separated: podgroup, elasticquota, kubecluster, workloads, floatingippool, "
    "nodednsrecordset, replication, a module or a .py file.",
    callback=_names,
    metavar="NAMES",
)
REDIS_URL = setting(
    "--redis-url",
    "redis://, rediss://, unix:// or redis+sentinel://. Default: redis://localhost:6379/0.",
    metavar="URL",
)
CLUSTERS = (
    setting(
        "--kubeconfig",
        "Default: ~/.kube/config, else the pod's service account.",
        metavar="PATHS",
    ),
    setting(
        "--contexts",
        "Comma-separated names or globs. Default: the current context.",
        callback=_names,
        metavar="NAMES",
    ),
    setting(
        "--clusters-dir",
        "A folder with a kubeconfig for each cluster, used in place of the above.",
        metavar="FOLDER",
    ),
    setting(
        "--clusters-allow",
        "Commands and outside files that kubeconfigs in a mounted Secret may use, as globs.",
        callback=_names,
        metavar="GLOBS",
    ),
)
SERVICE = (
    CONTROLLERS,
    REDIS_URL,
    *CLUSTERS,
    setting(
        "--shard-count",
        "The same in every process. Default: 16.",
        type=click.IntRange(1, MOST_SHARDS),
    ),
    setting("--http-port", "Serves /metrics, /healthz and /readyz. Default: off.", type=PORT),
    setting("--http-host", "The address for that port. Default: 0.0.0.0.", metavar="ADDRESS"),
    setting(
        "--log-level",
        "Default: info.",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    ),
    setting(
        "--log-format",
        "Default: auto, which is text on a terminal and JSON elsewhere.",
        type=click.Choice(["auto", "json", "text"], case_sensitive=False),
    ),
)
PRODUCER = (
    setting(
        "--watch-silence",
        "Seconds without a byte after which a watch reconnects. Default: 70.",
        type=_SECONDS,
    ),
)
WORKER = (
    setting(
        "--concurrency",
        "Reconciles at once in one worker. Default: 16.",
        type=click.IntRange(1, 512),
    ),
    setting(
        "--cluster-qps",
        "Requests a second to one cluster, from all workers together. Default: no limit.",
        type=click.IntRange(0, 100_000),
    ),
    setting(
        "--pass-timeout",
        "Seconds after which a reconcile may write no more. Default: 60.",
        type=_SECONDS,
    ),
    setting(
        "--owner-refresh",
        "Seconds until a cached scale reply is read again. Default: 600.",
        type=_SECONDS,
    ),
    setting(
        "--owner-lifetime",
        "Seconds that it is kept after its last use. Default: 3600.",
        type=_SECONDS,
    ),
    setting(
        "--owner-jitter",
        "The most that is added to a refresh period, as a share of it. Default: 1.",
        type=_Number(max=100),
    ),
)
CLUSTER = click.option("--cluster", help="A cluster's name, or a glob.", metavar="NAME")
JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
VIEW = (CLUSTER, click.option("--namespace", "-n", metavar="NAME"), JSON)
SHARDS = setting(
    "--shards", "The shards to serve, as 0-3,7. Default: all.", callback=_shards, metavar="LIST"
)
