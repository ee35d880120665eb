"""The decisions: what pods request, sized as Kubernetes sizes them, and what a quota shows."""

from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from kubeshard import Quantity
from kubeshard_workers.controllers.elasticquota.views import ElasticQuota, Pod, PodSpec

Amounts = dict[str, Quantity]

_ZERO = Quantity()


def pod_request(spec: PodSpec) -> Amounts:
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        with_sidecars = _plus(sidecars, container.resources.requests)
        if container.restart_policy == "Always":
            sidecars = with_sidecars
        else:
            peak = _larger(peak, with_sidecars)
    steady = sidecars
    for each in spec.containers:
        steady = _plus(steady, each.resources.requests)
    base = _larger(steady, peak)
    for name, text in ((spec.resources and spec.resources.requests) or {}).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            base[name] = Quantity.parse(text)
    return _plus(base, spec.overhead)


def total_request(pods: Iterable[Pod]) -> Amounts:
    # Replicas ask for the same, so each distinct spec is sized once.
    specs = Counter(msgspec.msgpack.encode(pod.spec) for pod in pods)
    total: Amounts = {}
    for spec, count in specs.items():
        for name, amount in pod_request(msgspec.msgpack.decode(spec, type=PodSpec)).items():
            total[name] = total.get(name, _ZERO) + amount * count
    return total


def new_usage(quota: ElasticQuota, total: Amounts) -> dict[str, str] | None:
    """What `status.used` should become, or None if it is right in whatever notation."""
    used = dict.fromkeys([*quota.spec.min, *quota.spec.max], _ZERO) | total
    try:
        if used == {name: Quantity.parse(text) for name, text in quota.status.used.items()}:
            return None
    except ValueError:
        pass  # some CRDs admit text that is no quantity, and it is replaced like any wrong value
    return {name: str(amount) for name, amount in used.items()}


def _plus(amounts: Amounts, requests: Mapping[str, str] | None) -> Amounts:
    return amounts | {
        name: amounts.get(name, _ZERO) + Quantity.parse(text)
        for name, text in (requests or {}).items()
    }


def _larger(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: max(one.get(name, amount), amount) for name, amount in other.items()}
