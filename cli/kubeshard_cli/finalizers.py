"""`kubeshard clear-finalizers`: lets objects go once their controller has been uninstalled."""

from collections.abc import Mapping, Sequence
from typing import Any

import click
import msgspec

from kubeshard import ApiError, Controller
from kubeshard.api.confinement import is_served
from kubeshard.api.resource import FullMetadata
from kubeshard.kube.cluster import JSON_PATCH, Cluster, metadata_only
from kubeshard.runtime.confining import confine


class _Held(msgspec.Struct):
    metadata: FullMetadata


def clear_finalizers(
    controllers: Sequence[Controller[Any]],
    clusters: Mapping[str, Cluster],
    namespaces: Sequence[str],
) -> None:
    confinement = confine(controllers, namespaces)
    for cluster in clusters.values():
        cluster.confinement = confinement
    for controller in controllers:
        for name, cluster in clusters.items() if controller.finalizer else ():
            click.echo(
                f"{name}: removed {controller.finalizer} from {_clear(controller, cluster)} objects"
            )


def _clear(controller: Controller[Any], cluster: Cluster) -> int:
    resource = controller.resource
    try:  # any version will do, since only metadata is touched
        api_resource = cluster.discovery.find_in_group(
            resource.__api__.rpartition("/")[0], resource.__kind__
        )
    except ApiError as error:
        if error.reason != "NotServed":
            raise
        return 0
    pages = cluster.pages(api_resource.collection(), {}, metadata_only("List"))
    items = (msgspec.json.decode(item, type=_Held) for page in pages for item in page.items or ())
    held = [item.metadata for item in items if controller.finalizer in item.metadata.finalizers]
    if controller.has_key_per_object:  # a cluster-scoped object may be another installation's
        held = [each for each in held if is_served(controller, each.full_name)]
    for metadata in held:
        path = f"/metadata/finalizers/{metadata.finalizers.index(str(controller.finalizer))}"
        patch = [
            {"op": "test", "path": path, "value": controller.finalizer},
            {"op": "remove", "path": path},
        ]
        cluster.request(
            "PATCH", api_resource.item(metadata.full_name), patch, content_type=JSON_PATCH
        )
    return len(held)
