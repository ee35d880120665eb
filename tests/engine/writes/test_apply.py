"""`apply` sends a manifest once, and again only to repair an edit."""

import copy
import random
from base64 import b64encode

import pytest

from kubeshard import ApiError, Controller, FullMetadata, Resource
from tests.engine.writes.samples import API, container, toleration

ROUNDS = 40


class Owner(Resource, api="test.kubeshard.dev/v1", kind="Widget"):
    metadata: FullMetadata


class Deployment(Resource, api="apps/v1"):
    pass


class Service(Resource, api="v1"):
    pass


class ConfigMap(Resource, api="v1"):
    pass


class Secret(Resource, api="v1"):
    pass


class Router(Resource, api=API):
    pass


class Flow(Resource, api=API):
    pass


class Choices:
    """Builds a manifest whose optional parts are each present, empty, None or left out."""

    def __init__(self, rng):
        self.rng = rng

    def __call__(self, required=None, **optional):
        part = dict(required or {})
        for name, value in optional.items():
            if (roll := self.rng.random()) < 0.85:
                part[name] = value if roll < 0.45 else type(value)() if roll < 0.7 else None
        return part


def deployment(some):
    full = container("a")
    main = some(
        {"name": "a", "image": "a:1"},
        **{name: full[name] for name in ("command", "env", "ports")},
        args=["x"],
        workingDir="/w",
        resources=some(requests={"cpu": "1000m"}, limits={"cpu": 2}),
        securityContext=some(capabilities=some(drop=["ALL"]), runAsNonRoot=True),
        volumeMounts=[],
    )
    pod = some(
        {"containers": [main]},
        tolerations=[toleration("x")],
        nodeSelector={"a": "b"},
        volumes=[{"name": "v", "emptyDir": {}}],
        imagePullSecrets=[{"name": "s"}],
    )
    template = {"metadata": some({"labels": {"a": "b"}}, annotations={"n": "1"}), "spec": pod}
    required = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    return {"spec": some(required, replicas=2, paused=True)}


def service(some):
    ports = [{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}]
    required = {"clusterIP": "None", "ports": ports}
    return {"spec": some(required, selector={"a": "b"}, publishNotReadyAddresses=True)}


def router(some):
    backend = some(host="h", weight=1)
    return {
        "spec": some(
            size=1,
            routes=[some({"name": "a"}, path="/", backends=[backend])],
            rules=[some(verb="get")],
            tags=["t"],
            pools=some(p=backend),
            groups=some(g=[{"name": "n"}]),
            free=some(a=some(b=some(c="d")), e=["f"]),
        )
    }


MANIFESTS = {
    Deployment: deployment,
    Service: service,
    ConfigMap: lambda some: some(data=some(a="1", b="2")),
    Secret: lambda some: some(data=some(a="MQ=="), stringData=some(b="2")),
    Router: router,
    Flow: lambda some: some(spec=some(a=some(b=some(c="d"), n=1), e=["f"])),
}
# For an outsider to set. Those that are lists or maps are replaced whole, as their kinds say.
OTHER_VALUES = {
    **dict.fromkeys(["image", "value", "path", "host", "c", "verb", "n", "l"], "other"),
    **dict.fromkeys(["replicas", "size", "weight"], 9),
    **{name: ["other"] for name in ("args", "command", "drop", "e")},
    "workingDir": "/other",
    "nodeSelector": {"other": "x"},
    "tolerations": [toleration("other")],
    "rules": [{"verb": "other"}],
}
REMOVABLE = ("env", "ports", "tags", "routes", "host", "weight", "c", "g", "l", "a", "b", "args")


def places(value, path=()):
    """Each field that a manifest sets, with its path."""
    items = enumerate(value) if isinstance(value, list) else value.items()
    for step, inner in items:
        if inner is not None:
            yield (*path, step), inner
            if isinstance(inner, dict | list):
                yield from places(inner, (*path, step))


def outside_edits(view, manifest):
    """Each is a path, and what to put there or None to remove it."""
    for path, value in places(manifest):
        if view in (ConfigMap, Secret) and len(path) == 2 and path[0] != "metadata":
            yield ("data", path[1]), b64encode(b"other").decode()
        elif path[-1] in OTHER_VALUES and not (view is Flow and path[-1] == "n"):
            yield path, OTHER_VALUES[path[-1]]
        is_fixed = {"selector", "labels", "ports"} & {*path} and view is not Router
        if path[-1] in REMOVABLE and value and not is_fixed and path[0] != "stringData":
            yield path, None


def with_edit(rng, obj, path, value):
    node = result = copy.deepcopy(obj)
    for step in path[:-1]:
        node = node.setdefault(step, {}) if isinstance(node, dict) else node[step]
    node[path[-1]] = value
    if value is None and rng.random() < 0.7:
        del node[path[-1]]
    return result


def content(obj):
    kept = {name: obj["metadata"].get(name) for name in ("labels", "annotations")}
    return obj | {"metadata": kept, "status": None}


@pytest.mark.parametrize("view", MANIFESTS, ids=lambda view: view.__name__)
def test_a_manifest_is_sent_once_and_again_only_to_repair_an_edit(one_pass, ns, view):
    controller = Controller("applier", Owner, owns=[view])
    served, repairs = ns.server.cluster.discovery.find(view.__api__, view.__kind__), 0
    ns.widget("w")

    def writes_to_apply(manifest):
        with one_pass(controller, f"{ns.name}/w") as ctx:
            assert ctx.apply(view, copy.deepcopy(manifest)) is not None
        return len(one_pass.writes)

    for seed in range(ROUNDS):
        some = Choices(rng := random.Random(f"{view.__name__} {seed}"))
        metadata = some({"name": "child"}, labels={"l": "1"}, annotations={"n": "1"})
        manifest = MANIFESTS[view](some) | {"metadata": metadata}
        path = served.item(f"{ns.name}/child")
        assert [writes_to_apply(manifest) for _ in range(2)] == [1, 0], (seed, manifest)
        applied = ns.server.call("GET", path)
        ns.server.call("PATCH", path, {"metadata": {"labels": {"theirs": "x"}}})
        assert writes_to_apply(manifest) == 0, (seed, manifest)
        applied["metadata"]["labels"]["theirs"] = "x"
        edits = list(outside_edits(view, manifest))
        for edit in rng.sample(edits, min(2, len(edits))):
            ns.server.call("PUT", path, with_edit(rng, ns.server.call("GET", path), *edit))
            assert [writes_to_apply(manifest) for _ in range(2)] == [1, 0], (seed, manifest, edit)
            assert content(ns.server.call("GET", path)) == content(applied), (seed, edit)
            repairs += 1
        ns.server.call("DELETE", path)
    assert repairs > ROUNDS / 2


def test_none_leaves_a_field_to_whoever_else_sets_it(one_pass, ns):
    controller = Controller("applier", Owner, owns=[Deployment])
    ns.widget("w")
    path = f"/apis/apps/v1/namespaces/{ns.name}/deployments/d"

    def apply(image):
        pod = {"containers": [{"name": "a", "image": image}]}
        template = {"metadata": {"labels": {"a": "b"}}, "spec": pod}
        spec = {"replicas": None, "selector": {"matchLabels": {"a": "b"}}, "template": template}
        with one_pass(controller, f"{ns.name}/w") as ctx:
            ctx.apply(Deployment, {"metadata": {"name": "d"}, "spec": spec})

    apply("a:1")
    ns.server.call("PATCH", path, {"spec": {"replicas": 7}})
    apply("a:2")
    assert (len(one_pass.writes), ns.server.call("GET", path)["spec"]["replicas"]) == (1, 7)
    ns.server.call("DELETE", path)


def test_a_key_that_leaves_a_secrets_manifest_is_removed(one_pass, ns):
    controller = Controller("applier", Owner, owns=[Secret])
    ns.widget("w")
    for texts in ({"a": "1", "b": "2"}, {"a": "1"}):
        with one_pass(controller, f"{ns.name}/w") as ctx:
            ctx.apply(Secret, {"metadata": {"name": "s"}, "stringData": texts})
    assert ns.get("secrets", "s")["data"] == {"a": "MQ=="}


@pytest.mark.parametrize("call", ["apply", "create"])
def test_what_a_manifest_says_of_its_place_and_owners_is_honoured_or_refused(one_pass, ns, call):
    controller = Controller("applier", Owner, owns=[ConfigMap])
    uid = ns.widget("w")["metadata"]["uid"]
    other = {"apiVersion": "v1", "kind": "Service", "name": "s", "uid": "another"}

    def send(name="c", kind="ConfigMap", **metadata):
        manifest = {"kind": kind, "metadata": {"name": name, **metadata}}
        with one_pass(controller, f"{ns.name}/w") as ctx:
            getattr(ctx, call)(ConfigMap, manifest if call == "apply" else [manifest])

    for given, refusal in [
        ({"namespace": "default"}, "own nothing in the namespace default"),
        ({"ownerReferences": [other | {"controller": True}]}, "has one controller"),
        ({"kind": "Secret"}, "the manifest's kind is Secret"),
    ]:
        with pytest.raises(TypeError, match=refusal):
            send(**given)
        assert one_pass.writes == []
    send(namespace=ns.name, labels=None, ownerReferences=[other])
    references = ns.get("configmaps", "c")["metadata"]["ownerReferences"]
    assert [each["uid"] for each in references] == [uid, "another"]


class Namespace(Resource, api="v1", namespaced=False):
    pass


def test_a_cluster_scoped_owner_has_dependents_in_the_namespaces_that_it_names(one_pass, ns):
    controller = Controller("spreader", Namespace, owns=[ConfigMap])
    manifest = {"metadata": {"name": "c", "namespace": ns.name}}
    with one_pass(controller, ns.name) as ctx:
        ctx.apply(ConfigMap, manifest)
        ctx.create(ConfigMap, [{"metadata": {"name": "d", "namespace": ns.name}}])
        with pytest.raises(TypeError, match=r"needs a metadata\.namespace"):
            ctx.apply(ConfigMap, {"metadata": {"name": "nowhere"}})
    with one_pass(controller, ns.name) as ctx:
        ctx.apply(ConfigMap, manifest)
        assert (ctx.count(ConfigMap), one_pass.writes) == (2, [])
        ctx.delete(ctx.related(ConfigMap))
    assert ns.items("configmaps") == []


@pytest.mark.parametrize("policy", ["Foreground", "Orphan"])
@pytest.mark.parametrize("finalizer", [None, "example.com/ours"])
def test_a_terminating_owner_gets_dependents_only_from_its_finalizer(
    one_pass, ns, policy, finalizer
):
    controller = Controller("applier", Owner, owns=[ConfigMap], finalizer=finalizer)
    ns.create("widgets", "w", {"finalizers": [finalizer] if finalizer else []})
    ns.server.call("DELETE", ns.path("widgets", "w"), {"propagationPolicy": policy})
    try:
        with one_pass(controller, f"{ns.name}/w") as ctx:
            applied = ctx.apply(ConfigMap, {"metadata": {"name": "a"}})
            created = ctx.create(ConfigMap, [{"metadata": {"name": "c"}}])
    finally:
        ns.patch("widgets", "w", metadata={"finalizers": None})
    names = [each["metadata"]["name"] for each in ns.items("configmaps")]
    assert (names, bool(applied), created) == (
        (["a", "c"], True, True) if finalizer else ([], False, False)
    )


class Job(Resource, api="batch/v1"):
    pass


def test_a_refusal_that_quotes_a_large_value_keeps_its_cause(one_pass, ns):
    controller = Controller("applier", Owner, owns=[Job])
    ns.widget("w")

    def apply(image):
        pod = {
            "restartPolicy": "Never",
            "containers": [container(n) | {"image": image} for n in "abc"],
        }
        with one_pass(controller, f"{ns.name}/w") as ctx:
            ctx.apply(Job, {"metadata": {"name": "j"}, "spec": {"template": {"spec": pod}}})

    apply("a:1")
    with pytest.raises(ApiError) as refused:
        apply("a:2")
    assert "spec.template: Invalid value" in str(refused.value)[:500]
    assert "field is immutable" in str(refused.value)[:500]
