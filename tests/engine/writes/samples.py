"""Objects of real kinds with many fields, and the edits that the API server allows on each."""

import json
from typing import NamedTuple

API = "test.kubeshard.dev/v1"
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _list(items, *keys):
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}
    items = items | {"required": list(keys)} if keys else items
    return {"type": "array", "items": items, **(keyed if keys else {})}


def _map(values):
    return {"type": "object", "additionalProperties": values}


def crd(kind, plural, schema, *, status=True, scope="Namespaced"):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.test.kubeshard.dev"},
        "spec": {
            "group": "test.kubeshard.dev",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"subresources": {"status": {}} if status else {}}],
        },
    }


ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_BACKEND = _object(host=TEXT, weight=NUMBER)
_ROUTER = _object(
    spec=_object(
        size=NUMBER,
        routes=_list(_object(name=TEXT, path=TEXT, backends=_list(_BACKEND)), "name"),
        rules=_list(_object(verb=TEXT, effect=TEXT, note=TEXT)),
        tags={"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
        pools=_map(_BACKEND),
        groups=_map(_list(_object(name=TEXT), "name")),
        free=ANYTHING,
    ),
    status=_object(
        ready=NUMBER, conditions=_list(_object(type=TEXT, status=TEXT, reason=TEXT, since=TEXT))
    ),
)
CRDS = "\n".join(
    map(
        json.dumps,
        [crd("Router", "routers", _ROUTER), crd("Flow", "flows", ANYTHING, status=False)],
    )
)


def container(name):
    """With every default spelled out, so that the server adds nothing."""
    return {
        "name": name,
        "image": f"{name}:1",
        "command": ["run", name],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
        "ports": [
            {"containerPort": 80, "protocol": "TCP"},
            {"containerPort": 80, "protocol": "UDP"},
        ],
        "resources": {"requests": {"cpu": "1"}},
        "imagePullPolicy": "Always",
        "terminationMessagePath": "/end",
        "terminationMessagePolicy": "File",
    }


def _conditions(*types):
    return [{"type": each, "status": "True", "reason": "R", "message": "m"} for each in types]


def toleration(key):
    return {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}


class Sample(NamedTuple):
    api: str
    kind: str
    body: dict
    texts: list[str]
    """Paths that may be set to any short text."""
    numbers: list[str]
    lists: dict[str, dict]
    """Paths of lists that may be rearranged, each with an item that may be added."""


_POD_SPEC = {"containers": [container("a"), container("b")], "tolerations": [toleration("x")]}
_IN_TEMPLATE = "spec.template.spec"
SAMPLES = [
    Sample(
        "apps/v1",
        "Deployment",
        {
            "spec": {
                "replicas": 7,
                "minReadySeconds": 3,
                "selector": {"matchLabels": {"a": "b"}},
                "template": {
                    "metadata": {"labels": {"a": "b"}, "annotations": {"one": "1", "two": "2"}},
                    "spec": _POD_SPEC,
                },
            },
            "status": {"replicas": 900, "readyReplicas": 2, "conditions": _conditions("A", "B")},
        },
        [
            *(f"{_IN_TEMPLATE}.containers.{at}.image" for at in (0, 1)),
            f"{_IN_TEMPLATE}.containers.1.name",
            f"{_IN_TEMPLATE}.containers.0.env.1.value",
            "spec.template.metadata.annotations.one",
            "status.conditions.1.reason",
        ],
        [
            "spec.replicas",
            f"{_IN_TEMPLATE}.containers.0.ports.1.containerPort",
            "status.readyReplicas",
        ],
        {
            f"{_IN_TEMPLATE}.containers": container("c"),
            f"{_IN_TEMPLATE}.containers.0.env": {"name": "C", "value": "3"},
            "status.conditions": _conditions("C")[0],
        },
    ),
    Sample(
        "v1",
        "Pod",
        {"spec": _POD_SPEC, "status": {"message": "m", "conditions": _conditions("A", "B")}},
        ["spec.containers.0.image", "spec.containers.1.image", "status.conditions.0.message"],
        ["spec.tolerations.0.tolerationSeconds"],
        {"status.conditions": _conditions("C")[0]},
    ),
    Sample(
        "v1",
        "Node",
        {
            "spec": {
                "taints": [
                    {"key": "k", "value": "1", "effect": "NoSchedule"},
                    {"key": "k", "value": "2", "effect": "PreferNoSchedule"},
                    {"key": "l", "value": "3", "effect": "NoSchedule"},
                ]
            },
            "status": {
                "conditions": _conditions("Ready", "B"),
                "images": [{"names": ["a"], "sizeBytes": 1}, {"names": ["b"], "sizeBytes": 1}],
            },
        },
        ["spec.taints.0.value", "spec.taints.2.key", "status.conditions.0.reason"],
        ["status.images.1.sizeBytes"],
        {
            "spec.taints": {"key": "m", "value": "4", "effect": "NoSchedule"},
            "status.images": {"names": ["c"], "sizeBytes": 3},
        },
    ),
    Sample(
        API,
        "Router",
        {
            "spec": {
                "size": 3,
                "routes": [
                    {
                        "name": name,
                        "path": "/",
                        "backends": [{"host": h, "weight": 1} for h in "gh"],
                    }
                    for name in "ab"
                ],
                "rules": [{"verb": "get", "effect": e, "note": e * 2} for e in "xy"],
                "tags": ["t", "u"],
                "pools": {"p": {"host": "h", "weight": 1}, "q": {"host": "i", "weight": 2}},
            },
            "status": {
                "ready": 1,
                "conditions": [
                    {"type": t, "status": "True", "reason": "R", "since": t} for t in "AB"
                ],
            },
        },
        [
            "spec.routes.1.path",
            "spec.rules.0.verb",
            "spec.pools.p.host",
            "status.conditions.0.status",
        ],
        ["spec.size", "spec.routes.0.backends.1.weight", "status.ready"],
        {
            "spec.routes": {"name": "c", "path": "/c"},
            "spec.rules": {"verb": "put", "effect": "z", "note": "n"},
            "spec.tags": "v",
        },
    ),
]
