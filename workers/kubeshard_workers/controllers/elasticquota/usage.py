"""Computes a quota's `status.used`. No I/O."""

from kubeshard import Quantity
from kubeshard_workers.controllers.amounts import ZERO, Amounts
from kubeshard_workers.controllers.elasticquota.views import ElasticQuota


def new_usage(quota: ElasticQuota, total: Amounts) -> dict[str, str] | None:
    """What `status.used` should become, or None if it already has these values in any notation."""
    used = dict.fromkeys([*quota.spec.min, *quota.spec.max], ZERO) | total
    try:
        if used == {name: Quantity.parse(text) for name, text in quota.status.used.items()}:
            return None
    except ValueError:
        pass  # some CRDs allow text that is not a quantity; replace it like any wrong value
    return {name: str(amount) for name, amount in used.items()}
