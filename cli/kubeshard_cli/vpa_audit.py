"""`kubeshard workloads --vpa`: what a Vertical Pod Autoscaler will make of each VPA's target."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import click
import msgspec

from kubeshard import Fields, Metadata, field
from kubeshard.errors import ApiError, KubeshardError
from kubeshard.kube.cluster import Cluster
from kubeshard.owners import OwnerError, OwnerKey, Owners
from kubeshard.owners.reader import WELL_KNOWN, Reader
from kubeshard_cli.tables import key_json, print_json, print_table

_CLUSTERS_AT_ONCE = 16


class _Dated(Metadata):
    creation_timestamp: str


class _TargetRef(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""


class _Spec(Fields):
    target_ref: _TargetRef | None = None


class _Vpa(Fields):
    metadata: _Dated
    spec: _Spec = field(default_factory=_Spec)

    @property
    def target(self) -> OwnerKey | None:
        if (ref := self.spec.target_ref) is None:
            return None
        return OwnerKey(ref.api_version, ref.kind, self.metadata.namespace, ref.name)


class _Verdict(NamedTuple):
    name: str
    should_target: OwnerKey | None = None
    message: str = ""


def audit_vpas(clusters: dict[str, Cluster], namespace: str | None, *, as_json: bool) -> int:
    """Only reads. Returns the exit status: 1 if a cluster could not be audited."""
    with ThreadPoolExecutor(_CLUSTERS_AT_ONCE) as pool:
        audits = {
            name: pool.submit(_audit, each, namespace or "") for name, each in clusters.items()
        }
    rows, status = [], 0
    for name, audit in audits.items():
        try:
            rows += audit.result()
        except KubeshardError as error:
            if isinstance(error, ApiError) and error.reason == "NotServed":
                click.echo(f"Cluster {name} does not serve VerticalPodAutoscalers.", err=True)
            else:
                click.echo(f"Error: {error}", err=True)
                status = 1
    if as_json:
        print_json(rows)
    elif rows:
        header = (
            "CLUSTER",
            "NAMESPACE",
            "VPA",
            "TARGET",
            "VERDICT",
            "SHOULD-TARGET",
            "RIVALS",
            "WHY",
        )
        print_table(header, map(_cells, rows))
    return status


def _cells(row: dict[str, Any]) -> list[str]:
    target, better = (
        f"{key['kind']}/{key['name']}" if key else "-"
        for key in (row["target"], row["shouldTarget"])
    )
    rivals = ",".join(row["rivals"]) + (
        "" if row["winner"] == row["name"] else f" ({row['winner']} wins)"
    )
    return [
        row["cluster"],
        row["namespace"],
        row["name"],
        target,
        row["verdict"],
        better,
        rivals or "-",
        row["message"],
    ]


def _audit(cluster: Cluster, namespace: str) -> list[dict[str, Any]]:
    api_resource = cluster.discovery.find_in_group("autoscaling.k8s.io", "VerticalPodAutoscaler")
    vpas = [
        msgspec.json.decode(item, type=_Vpa)
        for page in cluster.pages(api_resource.collection(namespace), {})
        for item in page.items or ()
    ]
    # A VPA does not compare the apiVersion, and among rivals the oldest wins.
    aiming_at: dict[object, list[str]] = defaultdict(list)
    for vpa in sorted(
        vpas, key=lambda each: (each.metadata.creation_timestamp, each.metadata.name)
    ):
        aiming_at[vpa.target and vpa.target[1:]].append(vpa.metadata.name)
    verdicts = cluster.senders.map(lambda vpa: _judge(cluster, vpa.target), vpas)
    rows = []
    for vpa, verdict in zip(vpas, verdicts, strict=True):
        name = vpa.metadata.name
        contenders = aiming_at[vpa.target[1:]] if vpa.target else [name]
        rows.append(
            {
                "cluster": cluster.name,
                "namespace": vpa.metadata.namespace,
                "name": name,
                "target": key_json(vpa.target),
                "verdict": verdict.name,
                "shouldTarget": key_json(verdict.should_target),
                "rivals": [other for other in contenders if other != name],
                "winner": contenders[0],
                "message": verdict.message,
            }
        )
    return rows


def _judge(cluster: Cluster, target: OwnerKey | None) -> _Verdict:
    if target is None:
        return _Verdict("TargetUnreadable", message="it has no targetRef")
    try:
        if not _selector(cluster, target):
            return _Verdict("TargetUnreadable", message=f"{target} has no selector")
    except (KubeshardError, ValueError) as error:
        return _Verdict("TargetUnreadable", message=str(error))
    try:
        top = Owners(Reader(cluster), "vpa").top_owner(target)
    except OwnerError as error:
        return _Verdict("LookupFailed", message=str(error))
    if top is None:
        return _Verdict("NoEligibleOwner", message=f"{target} is neither well-known nor scalable")
    if top != target:
        return _Verdict("NotTopmost", top, f"{target} has a parent; aim at the topmost controller")
    return _Verdict("Valid", top)


def _selector(cluster: Cluster, target: OwnerKey) -> object:
    if api := WELL_KNOWN.get(target.kind):
        path = cluster.discovery.find(api, target.kind).item(target.full_name)
        spec = msgspec.json.decode(cluster.get(path))["spec"]
        return target.kind == "CronJob" or spec.get("selector")  # a CronJob's is its pods' labels
    api_resource = cluster.discovery.find_in_group(target.group, target.kind)
    scale = msgspec.json.decode(cluster.get(f"{api_resource.item(target.full_name)}/scale"))
    return api_resource.namespaced and scale.get("status", {}).get("selector")
