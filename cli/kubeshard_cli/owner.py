"""`kubeshard owner`: one lookup, straight from the API server."""

import click

from kubeshard.errors import ApiError, ClusterUnavailable, SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.fleet import only_cluster
from kubeshard.owners import (
    Lookup,
    OwnerError,
    OwnerKey,
    OwnerLookupFailed,
    OwnerNotFound,
    Owners,
)
from kubeshard.owners.reader import Reader
from kubeshard_cli.tables import key_json, print_json, printable

ANSWER, ERROR, NO_OWNER = 0, 1, 3


def show_owner(
    clusters: dict[str, Cluster], target: str, namespace: str | None, *, as_json: bool
) -> int:
    """Returns the exit status."""
    spelled, _, name = target.partition("/")
    if not (spelled and name) or "/" in name:
        raise SetupError(f"{target!r} does not name an object: write KIND/NAME, as in deploy/web")
    cluster = only_cluster(clusters)
    try:
        found = _look_up(cluster, spelled, namespace or cluster.namespace, name)
    except OwnerError as error:
        kind = type(error).__name__
        if as_json:
            print_json({"owner": None, "chain": [], "error": {"type": kind, "message": str(error)}})
        else:
            click.echo(printable(f"Error: {kind}: {error}"), err=True)
        return ERROR
    if as_json:
        chain = [
            (key_json(hop.key) or {}) | {"uid": hop.uid, "role": hop.role} for hop in found.chain
        ]
        print_json(
            {
                "owner": key_json(found.owner),
                "chain": chain,
                "complete": found.complete,
                "error": None,
            }
        )
    else:
        _print_tree(found)
    return ANSWER if found.owner else NO_OWNER


def _look_up(cluster: Cluster, spelled: str, namespace: str, name: str) -> Lookup:
    try:
        api_resource = cluster.discovery.find_as_typed(spelled)
        key = OwnerKey(
            api_resource.api, api_resource.kind, namespace if api_resource.namespaced else "", name
        )
        found = Owners(Reader(cluster)).lookup(key)
        # The lookup treats a missing object as the end of the chain. If it is the very object that
        # the user named, report an error instead.
        if (
            not found.chain[0].uid
            and cluster.read(api_resource.api, api_resource.kind, key.full_name) is None
        ):
            raise OwnerNotFound(f"{key} does not exist")
    except (ApiError, ClusterUnavailable) as error:
        raise OwnerLookupFailed(str(error)) from None
    return found


def _print_tree(found: Lookup) -> None:
    for depth, hop in enumerate(reversed(found.chain)):
        notes: list[str] = [] if hop.role == "other" else [hop.role]
        if not hop.uid and hop.role == "other" and found.complete:
            notes.append("not found")
        if depth == 0 and not found.complete:
            notes.append("may have an owner: grant get on this kind to see")
        branch = "   " * (depth - 1) + "└─ " if depth else ""
        line = printable(f"{branch}{hop.key}") + (f" ({', '.join(notes)})" if notes else "")
        click.echo(click.style(f"{line}  ← owner", bold=True) if hop.key == found.owner else line)
    if found.owner is None:
        click.echo("Nothing in this chain is well-known or scalable.")
