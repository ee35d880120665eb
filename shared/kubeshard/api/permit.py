"""A permission that a controller needs beyond those that its declaration implies."""

from typing import NamedTuple

from kubeshard.api.resource import Resource


class Permit(NamedTuple):
    """What a controller does beyond its declared views, as in `Permit(Node, "get patch")`."""

    resource: type[Resource] | str
    """A view, or a name such as `deployments.apps` or `pods/status`."""
    verbs: str
    """`watch` lets producers list and watch; the others are for workers."""
    names: tuple[str, ...] | str = ()
    namespace: str = ""
    """By default, those that are served. `*` insists on all, and so rules out `--namespaces`."""
    hub: bool = False
    """True if it is needed in the hub, the cluster that a mapping's `at` names, and not in each."""
