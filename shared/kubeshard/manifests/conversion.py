"""Generated CRDs that have several versions."""

from collections.abc import Iterable
from typing import Any

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.api.webhooks import versions_of
from kubeshard.manifests.crd import as_yaml, crd_for, version_of
from kubeshard.manifests.webhook_address import Address
from kubeshard.settings import Settings


def converted_crds(
    controllers: Iterable[Controller[Any]], settings: Settings
) -> dict[type[Resource], str]:
    """The YAML of each, by its stored view. The webhook adds the `caBundle` when it starts."""
    texts = {}
    for versions in versions_of(controllers):
        stored, *others = versions.views.values()
        crd = crd_for(stored)
        crd["spec"]["versions"] += [version_of(view) | {"storage": False} for view in others]
        # The null lets `kubectl apply` switch between the two, as after `kubeshard run`.
        neither = {"url": None, "service": None}
        webhook = {
            "conversionReviewVersions": ["v1"],
            "clientConfig": neither | Address.of(settings).client_config(versions.path),
        }
        crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        texts[stored] = as_yaml(crd)
    return texts
