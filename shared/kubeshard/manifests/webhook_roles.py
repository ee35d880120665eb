"""The least that `kubeshard webhook` must be allowed."""

from collections.abc import Sequence
from typing import Any

from kubeshard.api.controller import Controller
from kubeshard.api.webhooks import hooks_of, versions_of
from kubeshard.manifests.permissions import Rule
from kubeshard.manifests.webhook_address import Address
from kubeshard.manifests.webhooks import GROUP, KINDS
from kubeshard.settings import Settings


def webhook_rules(
    controllers: Sequence[Controller[Any]], settings: Settings
) -> dict[Rule, list[str]]:
    """Each with its verbs. All but the creation of the Secret are limited to objects by name."""
    converted = [each.crd_name for each in versions_of(controllers)]
    if not (hooks_of(controllers) or converted):
        return {}
    address, rules = Address.of(settings), {}

    def allow(verbs: str, group: str, resource: str, *names: str, namespace: str = "") -> None:
        rules[Rule("webhook", False, namespace, group, resource, names)] = verbs.split()

    for kind in KINDS.values():
        allow("create get patch", GROUP, f"{kind.lower()}s", address.configuration)
    if converted:
        allow("get patch", "apiextensions.k8s.io", "customresourcedefinitions", *converted)
    if not settings.webhook_certificates:
        allow("create", "", "secrets", namespace=address.namespace)
        allow("get patch", "", "secrets", address.name, namespace=address.namespace)
    return rules
