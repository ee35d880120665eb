"""From an object to the CachedObject that holds it, and back."""

from typing import Any

import msgspec

from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.plan import Plan
from kubeshard_workers.controllers.replication.views import Source

Manifest = dict[str, Any]


def wrap(source: Source, cluster: str, resource: str, plan: Plan, installation: str) -> Manifest:
    assert plan.subject
    api, kind, metadata = plan.subject.api, plan.subject.kind, source.metadata
    plural, _, group = resource.partition(".")
    origin = {
        "cluster": cluster,
        "group": group,
        "version": api.rpartition("/")[2],
        "resource": plural,
        "kind": kind,
        "namespace": metadata.namespace,
        "name": metadata.name,
        "ownerReferences": msgspec.json.decode(source.owners),
    }
    held = (
        {"object": {"apiVersion": api, "kind": kind, **msgspec.json.decode(source.content)}}
        if source.content
        else {"omitted": "TooLarge"}
    )
    return {
        "metadata": {
            "namespace": names.hub_namespace(cluster),
            "name": names.copy_name(group, plural, metadata.namespace, metadata.name),
            "labels": {
                names.INSTALLATION: installation,
                names.PUBLICATION: plan.publication,
                names.RESOURCE: names.resource_label(group, plural),
                names.SOURCE_NAMESPACE: metadata.namespace,
            },
            "annotations": {
                names.ORIGINAL_VERSION: metadata.resource_version,
                names.ORIGINAL_UID: metadata.uid,
                names.ORIGINAL_API: api,
                names.IDENTITY: plan.identity_hash,
            },
        },
        "spec": {"source": origin, **held},
    }


def unwrap(copy: Manifest) -> Manifest:
    """Rebuilds the original object, from as much of it as the copy holds."""
    origin, annotations = copy["spec"]["source"], copy["metadata"].get("annotations", {})
    original = copy["spec"].get("object") or {
        "apiVersion": annotations.get(names.ORIGINAL_API),
        "kind": origin.get("kind"),
    }
    known = {
        "namespace": origin.get("namespace"),
        "name": origin.get("name"),
        "uid": annotations.get(names.ORIGINAL_UID),
        "resourceVersion": annotations.get(names.ORIGINAL_VERSION),
        "ownerReferences": origin.get("ownerReferences"),
    }
    metadata = original.get("metadata", {}) | {
        name: value for name, value in known.items() if value
    }
    return {**original, "metadata": metadata}


def without_values(secret: Manifest) -> Manifest:
    """Drops a Secret's data, and also its annotations, where tools keep the last applied values."""
    metadata = {name: value for name, value in secret["metadata"].items() if name != "annotations"}
    kept = {name: value for name, value in secret.items() if name not in ("data", "stringData")}
    return kept | {"metadata": metadata}
