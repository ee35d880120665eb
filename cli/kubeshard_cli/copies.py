"""`kubeshard copies`: lists or purges replicated objects, contacting only the hub cluster."""

import contextlib
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import click
import msgspec

from kubeshard import ApiError, Selector, SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard_cli.tables import print_json, print_table
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.wrapping import unwrap

Manifest = dict[str, Any]

# Objects that are nested deeper are left out, since many JSON parsers would reject the whole
# output.
_DEEPEST = 200


class Hub:
    def __init__(self, clusters: dict[str, Cluster], installation: str | None) -> None:
        if len(clusters) != 1:
            raise SetupError(f"set KUBESHARD_HUB to one of {', '.join(clusters)}")
        [self._cluster] = clusters.values()
        self._ours = f"{names.INSTALLATION}={installation or names.DEFAULT_INSTALLATION}"
        self._api_resource = self._cluster.discovery.find(names.API, "CachedObject")

    def show(
        self,
        resource: str,
        cluster: str | None,
        namespace: str | None,
        labels: str,
        *,
        as_json: bool,
    ) -> None:
        selector = _parse(labels, "--selector")
        terms = [f"{names.RESOURCE}={names.resource_label(*self._resolve(resource))}"]
        terms += [f"{names.SOURCE_NAMESPACE}={namespace}"] if namespace else []
        exact = cluster and not set(cluster) & set("*?[")
        rows = []
        for copy in self._copies(terms, cluster if exact else None):
            source, original = copy["spec"]["source"].get("cluster", ""), unwrap(copy)
            if fnmatchcase(source, cluster or "*") and selector.matches(
                original["metadata"].get("labels")
            ):
                omitted = copy["spec"].get("omitted")
                if _is_too_deep(original):
                    omitted, original = "TooDeep", unwrap(copy | {"spec": _origin_only(copy)})
                row = {"cluster": source, "object": original, "omitted": omitted}
                # Encode now: a fleet's objects take far less memory as JSON than as dictionaries.
                text = msgspec.json.encode({k: v for k, v in row.items() if v}) if as_json else b""
                rows.append((_cells(row), text))
        rows.sort()
        if as_json:
            print_json([msgspec.Raw(text) for _, text in rows])
        elif rows:
            print_table(
                ["CLUSTER", "NAMESPACE", "NAME", "KIND", "CREATED"], (each for each, _ in rows)
            )
        else:
            click.echo(
                f"No copies of {resource} match. A custom kind is named as plural.group.", err=True
            )

    def purge(self, cluster: str, *, confirmed: bool) -> None:
        doomed = [
            copy["metadata"]
            for copy in self._copies([], cluster)
            if copy["spec"]["source"].get("cluster") == cluster
        ]
        where = f"copies of {cluster} from the hub {self._cluster.name}"
        if doomed and not confirmed:
            click.echo("If that cluster is still served, they will be made again.", err=True)
            click.confirm(f"Delete {len(doomed):,} {where}?", abort=True, err=True)
        with click.progressbar(
            self._cluster.senders.map(self._delete, doomed),
            len(doomed),
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
        ) as outcomes:
            deleted = sum(outcomes)
        click.echo(f"Deleted {deleted:,} {where}.")

    def _delete(self, metadata: Manifest) -> bool:
        preconditions = {name: metadata[name] for name in ("uid", "resourceVersion")}
        path = self._api_resource.item("{namespace}/{name}".format(**metadata))
        try:
            self._cluster.request("DELETE", path, {"preconditions": preconditions})
        except ApiError as error:
            if error.reason not in ("NotFound", "Conflict"):  # gone, or changed since the list
                raise
            return False
        return True

    def _resolve(self, typed: str) -> tuple[str, str]:
        """The group and plural of a resource. Short names work only for kinds that the hub has."""
        with contextlib.suppress(ApiError):
            api_resource = self._cluster.discovery.find_as_typed(typed)
            return api_resource.group, api_resource.plural
        plural, _, group = typed.lower().partition(".")
        return group, plural

    def _copies(self, terms: list[str], cluster: str | None) -> Iterator[Manifest]:
        selector = _parse(",".join([self._ours, *terms]), "--namespace or --installation")
        collection = self._api_resource.collection(names.hub_namespace(cluster) if cluster else "")
        for page in self._cluster.pages(collection, {"labelSelector": str(selector)}):
            for copy in map(msgspec.json.decode, page.items or ()):
                if "source" in copy.get("spec", {}):
                    yield copy


def _parse(selector: str, flag: str) -> Selector:
    try:
        return Selector.parse(selector)
    except ValueError as error:
        raise SetupError(f"{flag} is not valid: {error}") from None


def _origin_only(copy: Manifest) -> Manifest:
    return {"source": copy["spec"]["source"]}


def _is_too_deep(obj: Manifest) -> bool:
    level: list[Any] = [obj]
    for _ in range(_DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [v for values in inner for v in values if isinstance(v, (dict, list))]):
            return False
    return True


def _cells(row: Manifest) -> list[str]:
    metadata = row["object"]["metadata"]
    created = metadata.get("creationTimestamp") or f"({row['omitted']})"
    name = [metadata.get("namespace", "-"), metadata.get("name", "")]
    return [row["cluster"], *name, row["object"].get("kind") or "", created]
