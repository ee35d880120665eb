"""The criteria that select nodes.

Two `Match` objects are equal if their selectors are the same text, and they have the same
tolerations in the same order.
"""

import re

from msgspec.structs import force_setattr

from kubeshard.api.resource import Fields
from kubeshard.api.selector import LONGEST_SELECTOR, Selector
from kubeshard.nodematch.views import Taint

_MOST_TOLERATIONS = 256  # each is compared with each taint of each node, in every pass


class Toleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        equal = self.operator in ("", "Equal") and self.value == taint.value
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (equal or self.operator == "Exists")
        )


class Match(Fields):
    node_label: str = ""
    pod_label: str = ""
    pod_namespace: str = ""
    """Empty means every namespace."""
    tolerations: tuple[Toleration, ...] = ()

    def __post_init__(self) -> None:
        # Cut an oversized value to one more than its limit. Validation still refuses it, and the
        # object that holds it stays small in the cache.
        for name in ("node_label", "pod_label", "pod_namespace"):
            force_setattr(self, name, getattr(self, name)[: LONGEST_SELECTOR + 1])
        force_setattr(self, "tolerations", self.tolerations[: _MOST_TOLERATIONS + 1])

    @property
    def needs_pod(self) -> bool:
        return bool(self.pod_label or self.pod_namespace)


def validate_match(match: Match) -> None:
    """Raises ValueError for a selector that cannot be parsed. Nothing else is checked."""
    for subject, selector in (("node", match.node_label), ("pod", match.pod_label)):
        try:
            Selector.parse(selector)
        except ValueError as error:
            raise ValueError(f"parsing {subject} selector: {error}") from None


def match_problem(match: Match) -> str:
    """What is wrong with the selectors, the namespace or the number of tolerations, or ""."""
    try:
        validate_match(match)
    except ValueError as error:
        return str(error)
    if not re.fullmatch(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?", match.pod_namespace):
        return f"reading podNamespace: {match.pod_namespace[:70]!r} cannot name a namespace"
    if len(match.tolerations) > _MOST_TOLERATIONS:
        return f"reading tolerations: there are more than the limit of {_MOST_TOLERATIONS}"
    return ""
