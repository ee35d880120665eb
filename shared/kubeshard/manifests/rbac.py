"""What `kubeshard rbac` prints."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubeshard.api.confinement import checked_namespaces
from kubeshard.api.controller import Controller
from kubeshard.manifests.permissions import Rule, policy_rule, rules_of

_GROUP = "rbac.authorization.k8s.io"


def rbac_manifests(
    controllers: Sequence[Controller[Any]],
    namespaces: Sequence[str] = (),
    *,
    hub: bool = False,
    accounts_in: str | None = None,
    for_webhook: Mapping[Rule, list[str]] = {},
) -> Iterator[dict[str, object]]:
    """Roles for each kind of process and, in that namespace, accounts bound to them."""
    roles: defaultdict[tuple[str, str], list[object]] = defaultdict(list)
    served = checked_namespaces(namespaces)
    for rule, verbs in {**rules_of(controllers, served), **for_webhook}.items():
        if rule.hub == hub:
            roles[f"kubeshard-{rule.role}", rule.namespace].append(policy_rule(rule, verbs))
    for account in sorted({account for account, _ in roles}) if accounts_in else ():
        named = {"name": account, "namespace": accounts_in}
        yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": named}
    missing = {namespace for account, namespace in roles if account != "kubeshard-webhook"}
    # A team that has only Roles may not apply a Namespace, even one that exists.
    for namespace in () if served else sorted(missing - {""}):
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    for (account, namespace), rules in roles.items():
        kind, name = "Role" if namespace else "ClusterRole", account + ("-hub" if hub else "")
        if served and namespace not in served:  # where another team's roles may be as well
            name += f"-{served[0]}"
        head = {"apiVersion": f"{_GROUP}/v1", "kind": kind}
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        yield head | {"metadata": metadata, "rules": rules}
        if accounts_in:
            yield head | {
                "kind": f"{kind}Binding",
                "metadata": dict(metadata),
                "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": accounts_in}],
            }
