"""What a reconcile reads: decoded objects, watches that it asks for, and its key state."""

import json
import types
from datetime import datetime
from typing import Any

import msgspec

from kubeshard import (
    ApiError,
    Controller,
    Fields,
    Resource,
    field,
)
from kubeshard.api.mapping import by_name
from kubeshard.api.resource import decode_head
from kubeshard.api.view import Source, View
from kubeshard.manifests.permissions import rules_of
from kubeshard.runtime.loading import installed_names, load_controllers
from kubeshard.store.workqueue.backlog import backlog
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import logged, wait_for_log
from tests.support.objects import becomes, container
from tests.support.redis_keys import PREFIX

POD = {"containers": [container()]}
TEMPLATE = {"metadata": {"labels": {"a": "b"}}, "spec": POD}
WORKLOAD = {"selector": {"matchLabels": {"a": "b"}}, "template": TEMPLATE}
JOB = {"template": {"spec": POD | {"restartPolicy": "Never"}}}
ROLE = {"roleRef": {"kind": "ClusterRole", "name": "none"}}
WEBHOOK_POLICY = {
    "matchConstraints": {
        "resourceRules": [
            {"apiGroups": ["a.b"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["c"]}
        ]
    },
    "validations": [{"expression": "true"}],
}
CLAIM = {"accessModes": ["ReadWriteOnce"]}
# The least that the server accepts, so that it sends as many empty values as it ever does.
LEAST = {
    "Pod": {"spec": POD},
    "PodTemplate": {"template": TEMPLATE},
    "ReplicationController": {"spec": {"template": TEMPLATE}},
    **{k: {"spec": WORKLOAD} for k in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")},
    "Job": {"spec": JOB},
    "CronJob": {"spec": {"schedule": "@daily", "jobTemplate": {"spec": JOB}}},
    "Service": {"spec": {"clusterIP": "None"}},
    "EndpointSlice": {"addressType": "IPv4"},
    "ControllerRevision": {"data": {}, "revision": 0},
    "PersistentVolume": {"spec": CLAIM | {"capacity": {"storage": 1}, "hostPath": {"path": "/a"}}},
    "PersistentVolumeClaim": {"spec": CLAIM | {"resources": {"requests": {"storage": 1}}}},
    "RoleBinding": ROLE,
    "ClusterRoleBinding": ROLE,
    "HorizontalPodAutoscaler": {
        "spec": {
            "maxReplicas": 1,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "A", "name": "a"},
        }
    },
    "Ingress": {"spec": {"defaultBackend": {"service": {"name": "a", "port": {"number": 1}}}}},
    "IngressClass": {"spec": {"controller": "a.b/c"}},
    "RuntimeClass": {"handler": "a"},
    "StorageClass": {"provisioner": "a.b/c"},
    "CSIStorageCapacity": {"storageClassName": "a"},
    "VolumeAttributesClass": {"driverName": "a", "parameters": {"a": "b"}},
    "VolumeAttachment": {
        "spec": {"attacher": "a", "nodeName": "a", "source": {"persistentVolumeName": "a"}}
    },
    "ValidatingAdmissionPolicy": {"spec": WEBHOOK_POLICY},
    "ValidatingAdmissionPolicyBinding": {
        "spec": {"policyName": "a", "validationActions": ["Warn"]}
    },
    "ResourceSlice": {
        "spec": {"driver": "a.b", "allNodes": True, "pool": {"name": "a", "resourceSliceCount": 1}}
    },
}


def built_in_kinds(server):
    groups = server.call("GET", "/apis")["groups"]
    custom = server.call("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")["items"]
    left_out = {each["spec"]["group"] for each in custom}
    apis = [g["preferredVersion"]["groupVersion"] for g in groups if g["name"] not in left_out]
    for api in ["v1", *apis]:
        for each in server.call("GET", "/api/v1" if api == "v1" else f"/apis/{api}")["resources"]:
            if "/" not in each["name"]:
                yield server.cluster.discovery.find(api, each["kind"])


def view_from_schema(schemas, served):
    """Declares every field of the published schema, with no default and none of them optional."""

    def declare(schema, within):
        while reference := schema.get("allOf", [schema])[0].get("$ref"):
            if (name := reference.rpartition("/")[2]) in within:
                return Any
            schema, within = schemas[name], (*within, name)
        if "properties" in schema:
            return struct(Fields, schema["properties"], within)
        if schema.get("type") == "array":
            return tuple[declare(schema["items"], within), ...]
        if "additionalProperties" in schema:
            return dict[str, declare(schema["additionalProperties"], within)]
        if schema.get("format") == "date-time":
            return datetime | None
        plain = {"string": str, "integer": int, "number": float, "boolean": bool}
        return plain.get(schema.get("type"), Any)

    def struct(base, properties, within, **options):
        names = {f"field{at}": name for at, name in enumerate(properties)}
        body = {attribute: field(name=name) for attribute, name in names.items()}
        body["__annotations__"] = {a: declare(properties[n], within) for a, n in names.items()}
        return types.new_class("Whole", (base,), options, lambda namespace: namespace.update(body))

    version = served.api.rpartition("/")[2]
    [root] = [s for name, s in schemas.items() if name.endswith(f".{version}.{served.kind}")]
    properties = {name: each for name, each in root["properties"].items() if name != "metadata"}
    return struct(Resource, properties, (), api=served.api, kind=served.kind)


def test_views_decode_every_built_in_kind_as_the_server_sends_it(sandbox):
    server = sandbox.api_server()
    controllers = load_controllers(installed_names())
    shipped = {view.resource for c in controllers for view in (*c.views.values(), *c.shares)}
    shipped |= {view for each in controllers for view in each.asks}
    unseen, nulls, documents = [], 0, {}
    for served in built_in_kinds(server):
        if "watch" not in served.verbs:
            continue
        if not server.call("GET", served.collection())["items"] or served.kind in LEAST:
            head = {"apiVersion": served.api, "kind": served.kind, "metadata": {"name": "a"}}
            try:
                server.call("POST", served.collection("default"), head | LEAST.get(served.kind, {}))
            except ApiError:
                unseen.append(served.kind)
        if served.root not in documents:
            documents[served.root] = server.call("GET", f"/openapi/v3{served.root}")
        views = [view_from_schema(documents[served.root]["components"]["schemas"], served)]
        views += [v for v in shipped if getattr(v, "__kind__", served.kind) == served.kind]
        for item in server.call("GET", served.collection())["items"][:5]:
            raw = msgspec.Raw(json.dumps(item).encode())
            nulls += b"null" in bytes(raw)
            for view in views:
                source = Source(served.api, "NoSecret", "")
                cached = View("a", view, by_name(), source=source, written=True)
                assert cached.entry(decode_head(raw), raw).problem == "", (served.kind, view)
    # These need a signed request, and an established CRD is read in every other test.
    assert sorted(unseen) == ["CertificateSigningRequest", "CustomResourceDefinition"]
    assert nulls >= 5


def test_a_generated_role_names_every_built_in_kind_as_the_server_does(cluster):
    for served in built_in_kinds(cluster):
        view = types.new_class(served.kind, (Resource,), {"api": served.api})
        rules = rules_of([Controller("a", view, read_only=True, events=False)])
        assert (served.group, served.plural) in {(rule.group, rule.resource) for rule in rules}


HEAD = """
from kubeshard import *

class Spec(Fields):
    watch: dict = {}
    wake: str = ""

class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec

class ConfigMap(Resource, api="v1"):
    pass

class Note(Fields):
    uid: str
"""
ASKING = """
widgets = Controller("widget", Widget, asks=[ConfigMap])

@widgets.reconcile
def look(widget, ctx):
    if widget.spec.wake:
        ctx.wake(widget.spec.wake, "one/key")
    else:
        ctx.log.info("sees", names=sorted(ctx.watch(ConfigMap, **widget.spec.watch).names()))

others = Controller("other", Widget)
others.reconcile_key(lambda key, ctx: ctx.log.info("woken"))
"""


def test_a_watch_takes_one_name_as_text_and_an_empty_list_as_nothing(site, ns, tmp_path):
    (tmp_path / "asking.py").write_text(HEAD + ASKING)
    for name in "ab":
        ns.create("configmaps", f"map-{name}")
    a, b = f"{ns.name}/map-a", f"{ns.name}/map-b"
    cases = {
        "no-names": ({"names": []}, []),
        "no-namespaces": ({"namespaces": []}, []),
        "namespace": ({"namespaces": ns.name}, [a, b]),
        "name": ({"namespaces": [ns.name], "names": "map-a"}, [a]),
        "full-name": ({"names": [b]}, [b]),
    }
    _, worker = site.start_all(tmp_path / "asking.py")
    for name, (arguments, _) in cases.items():
        ns.widget(name, watch=arguments)
    becomes(
        lambda: {each["key"].split("/")[1]: each["names"] for each in logged(worker, "^sees$")},
        {name: expected for name, (_, expected) in cases.items()},
    )


def test_only_a_controller_that_some_producer_has_can_be_woken(site, ns, tmp_path):
    (path := tmp_path / "asking.py").write_text(HEAD + ASKING)
    site.launch("producer", f"{path},podgroup")
    worker = site.launch("worker", path)
    for name in ("typo", "other", "podgroup"):
        ns.widget(name, wake=name)
    assert wait_for_log(worker, "no controller 'typo' to wake")["key"] == f"{ns.name}/typo"
    wait_for(lambda: "one/key" in [each["key"] for each in logged(worker, "^woken$")], "the key")
    becomes(lambda: set(backlog(site.store)) - {("main", "widget")}, {("main", "podgroup")})


RECORDING = """
widgets = Controller("widget", Widget, record=Note)

def note(widget, ctx):
    earlier = ctx.recall(Note)
    ctx.log.info("recalls", uid=earlier and earlier.uid, exists=bool(widget))
    if widget and not earlier:
        ctx.put(Note(uid=widget.metadata.uid))
"""


def test_a_record_goes_with_its_object_and_no_namesake_recalls_it(site, ns, tmp_path):
    (path := tmp_path / "notes.py").write_text(HEAD + RECORDING + "widgets.reconcile(note)")
    _, worker = site.start_all(path)
    ns.widget("w")
    site.settle()
    site.stop(worker)  # so that one pass meets both changes
    ns.delete("widgets", "w")
    ns.widget("w")
    worker = site.launch("worker", path)
    site.settle()
    uid = ns.get("widgets", "w")["metadata"]["uid"]
    assert {each["uid"] for each in logged(worker, "^recalls$")} <= {None, uid}
    assert site.client.keys(f"{PREFIX}state:*")
    ns.delete("widgets", "w")
    becomes(lambda: site.client.keys(f"{PREFIX}state:*"), [], timeout=10)


def test_a_key_can_clean_up_from_its_record_before_that_goes(site, ns, tmp_path):
    register = "widgets.reconcile_key(lambda key, ctx: note(ctx.one(Widget), ctx))"
    (path := tmp_path / "notes.py").write_text(HEAD + RECORDING + register)
    _, worker = site.start_all(path)
    uid = ns.widget("w")["metadata"]["uid"]
    wait_for(lambda: site.client.keys(f"{PREFIX}state:*"), "the record")
    ns.delete("widgets", "w")
    becomes(lambda: site.client.keys(f"{PREFIX}state:*"), [], timeout=10)
    last = logged(worker, "^recalls$")[-1]
    assert (last["uid"], last["exists"]) == (uid, False)
