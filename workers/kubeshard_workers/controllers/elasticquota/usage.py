"""The decisions: what pods request, sized as Kubernetes sizes them, and what a quota shows."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from kubeshard import Quantity
from kubeshard_workers.controllers.amounts import ZERO, Amounts, add_times, larger, plus
from kubeshard_workers.controllers.elasticquota.views import ElasticQuota, Pod, PodSpec


def pod_request(spec: PodSpec) -> Amounts:
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        with_sidecars = plus(sidecars, container.resources.requests)
        if container.restart_policy == "Always":
            sidecars = with_sidecars
        else:
            peak = larger(peak, with_sidecars)
    steady = sidecars
    for each in spec.containers:
        steady = plus(steady, each.resources.requests)
    base = larger(steady, peak)
    for name, text in ((spec.resources and spec.resources.requests) or {}).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            base[name] = Quantity.parse(text)
    return plus(base, spec.overhead)


def total_request(pods: Iterable[Pod]) -> Amounts:
    # Replicas ask for the same, so each distinct spec is sized once.
    specs = Counter(msgspec.msgpack.encode(pod.spec) for pod in pods)
    total: Amounts = {}
    for spec, count in specs.items():
        add_times(total, pod_request(msgspec.msgpack.decode(spec, type=PodSpec)), count)
    return total


def new_usage(quota: ElasticQuota, total: Amounts) -> dict[str, str] | None:
    """What `status.used` should become, or None if it is right in whatever notation."""
    used = dict.fromkeys([*quota.spec.min, *quota.spec.max], ZERO) | total
    try:
        if used == {name: Quantity.parse(text) for name, text in quota.status.used.items()}:
            return None
    except ValueError:
        pass  # some CRDs admit text that is no quantity, and it is replaced like any wrong value
    return {name: str(amount) for name, amount in used.items()}
