"""Reports what each namespace's running pods request. It enforces nothing."""

from pathlib import Path

from kubeshard import ApiError, Context, Controller, Key, by_namespace
from kubeshard_workers.controllers.elasticquota.usage import new_usage
from kubeshard_workers.controllers.elasticquota.views import ElasticQuota, Pod
from kubeshard_workers.controllers.pod_size import total_size

quotas = Controller(
    "elasticquota",
    ElasticQuota,
    key=by_namespace(),
    watches={Pod: by_namespace(where=lambda pod: pod.status.phase == "Running")},
    events="ElasticQuotaController",
    crds=Path(__file__).with_name("crd.yaml"),
)


@quotas.reconcile_key
def report_usage(namespace: Key, ctx: Context) -> None:
    if not (own := ctx.related(ElasticQuota)):
        return
    total = total_size((pod.spec for pod in ctx.related(Pod)), "requests")
    refused = None
    for quota in own:
        try:
            used = new_usage(quota, total)
            if used is not None and ctx.patch_status(quota, used=used or None):
                message = f"Elastic Quota {quota.metadata.full_name} synced successfully"
                ctx.event(quota, "Synced", message)
        except ApiError as error:  # if one quota's write fails, still update the others
            refused = refused or error
    if refused:
        raise refused
