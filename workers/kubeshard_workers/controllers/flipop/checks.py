"""What can be told about a spec from the spec alone. The reconciles and the webhook share it."""

from ipaddress import ip_address

from kubeshard.nodematch import Match, match_problem
from kubeshard_workers.controllers.flipop.calls import Invalid
from kubeshard_workers.controllers.flipop.options import OPTIONS, may_use_zone
from kubeshard_workers.controllers.flipop.views import PoolSpec, RecordSetSpec, Target


def check_pool(spec: PoolSpec, namespace: str, cluster: str | None) -> None:
    if not (spec.ips or spec.desired_ips):
        raise Invalid("ips or desiredIPs must be provided")
    _check_match(spec.match)
    if spec.target.is_complete:
        _check_target(spec.target, namespace, cluster)
    if len(spec.ips) > OPTIONS.max_pool_ips:
        raise Invalid(
            f"ips has more than the limit of {OPTIONS.max_pool_ips} addresses: "
            "split the pool, or ask the operator to raise KUBESHARD_MAX_POOL_IPS"
        )
    for ip in spec.ips:
        try:
            ip_address(ip)
        except ValueError:
            raise Invalid(f"{ip[:70]!r} in ips is not an IP address") from None


def check_record_set(spec: RecordSetSpec, namespace: str, cluster: str | None) -> None:
    _check_target(spec.target, namespace, cluster)
    _check_match(spec.match)


def _check_match(match: Match) -> None:
    if problem := match_problem(match):
        raise Invalid(f"Error {problem}")


def _check_target(target: Target, namespace: str, cluster: str | None) -> None:
    if target.problem:
        raise Invalid(target.problem)
    if not may_use_zone(cluster, namespace, target.zone):
        raise Invalid(
            f"namespace {namespace} may not use the zone {target.zone}: "
            "ask the operator to add it to KUBESHARD_DNS_ZONES"
        )
