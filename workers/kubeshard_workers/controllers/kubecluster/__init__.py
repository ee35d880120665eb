"""Runs Slurm and PBS clusters in which each pod plays one machine."""

from pathlib import Path

from kubeshard import Context, Controller, Permit, Resource, TerminalError, field
from kubeshard_workers.controllers.kubecluster.gang import PriorityClass, gang_for
from kubeshard_workers.controllers.kubecluster.layout import Invalid, Layout, lay_out
from kubeshard_workers.controllers.kubecluster.manifests import CONTROLLER_LABELS
from kubeshard_workers.controllers.kubecluster.options import OPTIONS
from kubeshard_workers.controllers.kubecluster.reconcile import Pass
from kubeshard_workers.controllers.kubecluster.schemas import SCHEMAS, check_init_images
from kubeshard_workers.controllers.kubecluster.views import (
    ClusterMetadata,
    ClusterSpec,
    ConfigMap,
    KubeCluster,
    Pod,
    Secret,
    Service,
)

_GANG = gang_for(OPTIONS.gang_scheduler_name)
_HEADS = {name: schema.head_type for name, schema in SCHEMAS.items()}

kubeclusters = Controller(
    "kubecluster",
    KubeCluster,
    owns=[Pod, Service, ConfigMap, Secret, *([_GANG.resource] if _GANG else [])],
    labels=CONTROLLER_LABELS,
    events="kubecluster-controller",
    permits=[
        Permit(KubeCluster, "patch delete"),
        *([Permit(PriorityClass, "get")] if _GANG else []),
    ],
    check=check_init_images,
    crds=Path(__file__).with_name("crd.yaml"),
)


@kubeclusters.reconcile
def run_cluster(cluster: KubeCluster, ctx: Context) -> None:
    if cluster.metadata.deletion_timestamp:
        return
    layout = _checked_layout(cluster)
    Pass(cluster, layout, SCHEMAS[layout.schema], _GANG, ctx).run()


def _checked_layout(cluster: KubeCluster) -> Layout:
    try:
        layout = lay_out(cluster, _HEADS)
        SCHEMAS[layout.schema].check(layout)
    except Invalid as error:
        raise TerminalError(str(error), "KubeClusterFailedValidation") from None
    return layout


if OPTIONS.validate_specs:
    # This view declares no annotations, so the controller can write its own without a review.
    class Applied(Resource, api=KubeCluster.__api__, kind="KubeCluster"):
        spec: ClusterSpec = field(default_factory=ClusterSpec)

    @kubeclusters.validate
    def refuse_bad_spec(applied: Applied, _old: Applied | None) -> None:
        metadata = ClusterMetadata(name=applied.metadata.name)
        _checked_layout(KubeCluster(metadata=metadata, spec=applied.spec))
