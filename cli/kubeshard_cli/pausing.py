"""`kubeshard pause` and `kubeshard resume`."""

from collections.abc import Collection
from fnmatch import fnmatchcase

import click

from kubeshard.errors import SetupError
from kubeshard.key import SEPARATOR
from kubeshard.store.connection import Store
from kubeshard.store.fleet import pauses
from kubeshard.store.fleet.pauses import Pause
from kubeshard.store.inspection.key_lookup import no_such_controller
from kubeshard.store.workqueue.requeue import known_subqueues
from kubeshard_cli.tables import printable


def pause(redis_url: str, controller: str | None, cluster: str | None) -> None:
    """A misspelt name is refused, or the user would believe that something has stopped."""
    _refuse_empty(controller, cluster)
    store = Store.as_found(redis_url)
    known = [each.split(SEPARATOR) for each in known_subqueues(store)]
    if controller and controller not in {name for _, name in known}:
        raise no_such_controller(controller)
    if not (clusters := _matching({name for name, _ in known} | {""}, cluster)):
        raise SetupError(f"no producer watches {cluster}; see `kubeshard status`")
    for each in (Pause(name, controller or "") for name in clusters):
        pauses.pause(store, cluster=each.cluster, controller=each.controller)
        click.echo(printable(f"Paused {each}, until `{each.resume_command}`."))
    click.echo("Workers obey within a few seconds, and finish the passes that are running.")


def resume(redis_url: str, controller: str | None, cluster: str | None) -> None:
    _refuse_empty(controller, cluster)
    store, controller = Store.as_found(redis_url), controller or ""
    ended = [
        Pause(name, controller)
        for name in _matching({each.cluster for each in pauses.pauses(store)} | {""}, cluster)
        if pauses.resume(store, cluster=name, controller=controller)
    ]
    for each in ended:
        click.echo(printable(f"Resumed {each}."))
    remaining = pauses.pauses(store)
    for each in remaining:
        click.echo(printable(f"Still paused: {each}, until `{each.resume_command}`."))
    if remaining and not ended:
        raise SetupError(f"there is no pause of exactly {Pause(cluster or '', controller)}")
    if not ended:
        click.echo("Nothing is paused.")


def _matching(clusters: Collection[str], pattern: str | None) -> list[str]:
    """The empty name, which stands for every cluster, is chosen by giving no pattern."""
    if (pattern or "") in clusters:
        return [pattern or ""]
    return sorted(name for name in clusters if name and fnmatchcase(name, pattern or ""))


def _refuse_empty(*names: str | None) -> None:
    """An unset variable in a script must not pause or resume everything."""
    if "" in names:
        raise SetupError("a name is empty: give one, or leave the argument out")
