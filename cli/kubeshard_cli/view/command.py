"""Checks what the user has asked for, and returns the source of the view."""

from collections.abc import Sequence

from kubeshard.api.view import holds_secret_values
from kubeshard.errors import SetupError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.schema import KindSchema
from kubeshard_cli.tables import printable
from kubeshard_cli.view.choice import choice_of, path_of
from kubeshard_cli.view.classes import ViewSource, can_be_declared


def view_source(cluster: Cluster, spelled_kind: str, fields: Sequence[str]) -> str:
    kind = cluster.discovery.find_as_typed(spelled_kind)
    published = KindSchema(cluster, kind.api, kind.kind)
    if not published.root:
        raise SetupError(
            printable(f"the cluster publishes no schema of {kind.kind}. If its CRD is new, retry.")
        )
    published.root.setdefault("properties", {})
    paths = [path_of(published, kind.kind, each) for each in fields]
    for path in paths:
        name = printable(".".join(path))
        if (kind.api, kind.kind) == ("v1", "Secret") and holds_secret_values(path):
            raise SetupError(
                f"a view cannot declare {name} of a Secret, since its values would be cached in "
                "Redis. Leave it out, and read the values with `ctx.secret_data`."
            )
        if not all(map(can_be_declared, path)):
            raise SetupError(
                f"a view cannot declare {name}, which holds a quote, a backslash or a control "
                "character: ask for the part that contains it"
            )
    return ViewSource(published, kind).module(choice_of(paths))
