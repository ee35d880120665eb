"""A CustomResourceDefinition from a view. The API server then keeps only the declared fields."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from kubeshard.api.resource import Resource
from kubeshard.errors import SetupError

Schema = dict[str, Any]

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def crd_text(given: Path | type[Resource]) -> str:
    """The YAML for one item of a controller's `crds`."""
    if not isinstance(given, Path):
        return as_yaml(crd_for(given))
    try:
        return given.read_text("utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {given} ({error.strerror}): correct `crds=`") from None


def as_yaml(crd: Schema) -> str:
    # The round trip makes shared parts distinct, which YAML would otherwise print as aliases.
    return yaml.dump(json.loads(json.dumps(crd)), sort_keys=False)


def crd_for(resource: type[Resource]) -> Schema:
    group, kind = resource.__api__.rpartition("/")[0], resource.__kind__
    if "." not in group:
        raise SetupError(
            f'a CRD for {kind} needs a domain as its group, as in api="example.com/v1"'
        )
    names: Schema = {"kind": kind, "plural": resource.__plural__}
    lists = {"shortNames": resource.__short_names__, "categories": resource.__categories__}
    for key, given in lists.items():
        if wrong := [name for name in given if not _NAME.fullmatch(name)]:
            raise SetupError(
                f"{wrong[0]!r} cannot be a short name or category of {kind}: "
                "use lower-case letters, digits and dashes"
            )
        if given:
            names[key] = list(given)
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.__plural__}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if resource.__namespaced__ else "Cluster",
            "names": names,
            "versions": [version_of(resource)],
        },
    }


def version_of(resource: type[Resource]) -> Schema:
    """One item of a CRD's `spec.versions`, with its schema, columns and subresources."""
    # Producers and workers import this module, but never generate a CRD.
    from kubeshard.manifests import crd_features
    from kubeshard.manifests.crd_schema import ViewSchema

    view = ViewSchema(resource)
    crd_features.add_rules(view)
    return {
        "name": resource.__api__.rpartition("/")[2],
        "served": True,
        "storage": True,
        "subresources": crd_features.subresources(view),
        "additionalPrinterColumns": crd_features.columns(view),
        "schema": {"openAPIV3Schema": view.root},
    }
