"""What the Helm chart needs to know of a controller, worked out from its declaration."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from kubeshard.api.webhooks import hooks_of, versions_of
from kubeshard.errors import SetupError
from kubeshard.manifests.permissions import policy_rule, rules_of
from kubeshard.runtime.loading import crds_of, load_controllers


def chart_values(names: Iterable[str]) -> dict[str, object]:
    """A `.py` file travels in the values, and so needs no image of its own."""
    short = {name: Path(name).name if name.endswith(".py") else name for name in names}
    load_controllers(short)
    return {
        "controllers": list(short.values()),
        "declarations": {short[name]: _declaration(name) for name in short},
    }


def _rules(name: str, namespaces: Sequence[str] = ()) -> list[dict[str, object]]:
    return [
        {
            "role": rule.role,
            "hub": rule.hub,
            "namespace": rule.namespace,
            "rule": policy_rule(rule, verbs),
        }
        for rule, verbs in rules_of(load_controllers([name]), namespaces).items()
    ]


def _declaration(name: str) -> dict[str, object]:
    rules = {"rules": _rules(name)}
    with suppress(SetupError):  # it works on whole clusters only
        rules["confinedRules"] = _rules(name, ["*"])  # the chart puts each namespace in for `*`
    controllers = load_controllers([name])
    webhooks = [each.path for each in hooks_of(controllers)]
    webhooks += [each.path for each in versions_of(controllers)]
    source = {"source": Path(name).read_text("utf-8-sig")} if name.endswith(".py") else {}
    return {
        **rules,
        "crds": list(filter(None, yaml.safe_load_all(crds_of([name])))),
        **({"webhooks": webhooks} if webhooks else {}),
        **source,
    }
