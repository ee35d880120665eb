"""Copies chosen objects of every cluster into one hub cluster, each wrapped in a CachedObject.

A publication (a ClusterCachedResource) says which objects of a resource to copy. There are two
controllers. The planner has a key for each published resource, checks its publications, and stores
a plan. The copier has a key for each object, and writes or deletes its copy by that plan.
"""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from kubeshard import Controller, Permit, SetupError, by_function
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.copying import copy_object
from kubeshard_workers.controllers.replication.options import OPTIONS, POLICY
from kubeshard_workers.controllers.replication.plan import COPIER, PLANNER, Hitch, Progress
from kubeshard_workers.controllers.replication.publishing import publish_resource
from kubeshard_workers.controllers.replication.views import (
    Copy,
    CopyOrigin,
    Publication,
    SecretHead,
    Source,
)


def _in_hub(hub: str, cluster: str) -> tuple[str, str]:
    return hub, names.hub_namespace(cluster)


def _resource_of(publication: Publication) -> str:
    return names.resource_key(publication.spec.group, publication.spec.resource)


def _resource_of_copy(copy: CopyOrigin) -> str | None:
    return key.partition("/")[0] if (key := copy.spec.source.key_at(copy.metadata)) else None


def _check(clusters: Collection[str] | None) -> None:
    if not OPTIONS.hub:
        raise SetupError("replication needs a hub: set KUBESHARD_HUB to one of the clusters' names")
    if clusters is not None and OPTIONS.hub not in clusters:
        raise SetupError(
            f"the hub {OPTIONS.hub} is not among the clusters ({', '.join(clusters)}): "
            "add it to KUBESHARD_CONTEXTS"
        )


_in_the_hub = partial(
    by_function,
    selector=f"{names.INSTALLATION}={OPTIONS.installation}",
    at=partial(_in_hub, OPTIONS.hub),
)

publications = Controller(
    PLANNER,
    Publication,
    key=_resource_of,
    watches={CopyOrigin: _in_the_hub(_resource_of_copy)},
    asks=[Source, SecretHead],
    record=Progress,
    finalizer="cache.kcp.io/clustercachedresource",
    events=False,
    check=_check,
    permits=[
        Permit(Publication, "list"),
        Permit("namespaces", "get", names=("kube-system",)),
        Permit("secrets", "get create", namespace=OPTIONS.identity_namespace),
        Permit(Copy, "list create update delete", hub=True),
        Permit("namespaces", "get create", hub=True),
        *POLICY.permits(),
    ],
    crds=Path(__file__).with_name("crds.yaml"),
)
publications.reconcile_key(publish_resource)

copies = Controller(
    COPIER,
    Copy,
    key=_in_the_hub(lambda copy: copy.key),
    asks=[Source, SecretHead],
    record=Hitch,
    events=False,
)
copies.reconcile_key(copy_object)

CONTROLLERS = (publications, copies)
