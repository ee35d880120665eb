"""`ctx.api_client` is the official client, with kubeshard's credentials and checks."""

import json
import time
from unittest.mock import Mock

import pytest
from kubernetes import client as k8s
from kubernetes.stream import stream
from kubernetes.watch import Watch

from kubeshard import Controller, Resource
from kubeshard.errors import Fenced
from kubeshard.kube import cluster as cluster_module
from kubeshard.store.expectations.messages import AWAITING, DELETED
from kubeshard.testing import FakeContext
from kubeshard_cli.sandbox.api_server import ADMIN
from kubeshard_workers.passes import Passes
from tests.engine.writes.samples import API
from tests.support.kubelet import PROTOCOL, Kubelet, serving_tls
from tests.support.objects import container
from tests.support.passes import OnePass
from tests.support.tunnel import Tunnel


class Widget(Resource, api=API):
    pass


class Pod(Resource, api="v1"):
    pass


class ReplicaSet(Resource, api="apps/v1"):
    pass


widgets = Controller("official", Widget, owns=[Pod, ReplicaSet])

POD_SPEC = k8s.V1PodSpec(containers=[k8s.V1Container(name="main", image="none")])
REPLICA_SET = k8s.V1ReplicaSet(
    metadata=k8s.V1ObjectMeta(name="r"),
    spec=k8s.V1ReplicaSetSpec(
        replicas=1,
        min_ready_seconds=5,
        selector=k8s.V1LabelSelector(match_labels={"a": "b"}),
        template=k8s.V1PodTemplateSpec(metadata=k8s.V1ObjectMeta(labels={"a": "b"}), spec=POD_SPEC),
    ),
)
EVICTION = k8s.V1Eviction(metadata=k8s.V1ObjectMeta(name="p"))


@pytest.fixture(scope="module")
def kubelet(cluster):
    with Kubelet(cluster, "stand-in") as running:
        yield running


@pytest.fixture
def key(ns):
    ns.widget("w")
    return f"{ns.name}/w"


@pytest.fixture
def pod(ns, kubelet):
    ns.pod("p", nodeName=kubelet.name)
    kubelet.seen.clear()
    return "p", ns.name


def core_api(ctx):
    api_client = ctx.api_client()
    api_client.set_default_header("sec-websocket-protocol", PROTOCOL)
    return k8s.CoreV1Api(api_client)


def run(core, pod, command, **options):
    return stream(
        core.connect_get_namespaced_pod_exec, *pod, command=command, stdout=True, **options
    )


def awaited(one_pass):
    results = one_pass.current.expectations.results
    return {name.rpartition("/")[2]: each.state for name, each in results.items()}


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_logs_and_exec_go_through_a_proxy_with_a_token_that_rotates(
    cluster, lone_redis, key, pod, scheme, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster_module, "_RENEW_AT_MOST_EVERY", 0)
    token, config = tmp_path / "token", cluster.config()

    def let_the_token_expire():
        token.write_text("expired")
        passes.cluster._renew(passes.cluster._current())
        token.write_text(cluster.tokens[ADMIN])

    with Tunnel(serving_tls(cluster) if scheme == "https" else None) as tunnel:
        config["clusters"][0]["cluster"]["proxy-url"] = f"{scheme}://127.0.0.1:{tunnel.port}"
        config["users"][0]["user"] = {"tokenFile": str(token)}
        (tmp_path / "config").write_text(json.dumps(config))
        token.write_text(cluster.tokens[ADMIN])
        passes = OnePass(cluster, lone_redis.url, tmp_path / "config")
        with passes(widgets, key) as ctx:
            core = core_api(ctx)
            let_the_token_expire()
            assert core.read_namespaced_pod_log(*pod) == '{"line": 1}\n'
            let_the_token_expire()
            tunnel.seen.clear()
            assert run(core, pod, ["echo", "a b"]) == "echo a b"
            assert tunnel.seen

            shell = run(core, pod, ["sh"], stdin=True, _preload_content=False)
            for line in ("short", "long" * 50_000):
                shell.write_stdin(f"{line}\n")
                assert shell.readline_stdout(timeout=30) == line.upper()
            shell.write_stdin("exit")
            shell.run_forever(timeout=30)
            assert shell.returncode == 0


def test_a_followed_log_arrives_as_it_is_written_and_ends_with_the_pass(
    one_pass, key, pod, kubelet
):
    with one_pass(widgets, key) as ctx:
        followed, cut = (Watch().stream(core_api(ctx).read_namespaced_pod_log, *pod) for _ in "ab")
        assert next(followed) == next(cut) == '{"line": 1}'
        raw = core_api(ctx).read_namespaced_pod_log(*pod, follow=True, _preload_content=False)
        lease, deadline = one_pass.current.lease, one_pass.current.lease.deadline
        lease.deadline = time.monotonic() + 0.05
        with pytest.raises(Fenced):
            next(cut)
        lease.deadline = deadline
        kubelet.may_go_on.set()
        assert raw.data == b'{"line": 1}\nthe end'


def test_without_the_lease_nothing_is_written_and_no_command_runs(one_pass, ns, key, pod, kubelet):
    with one_pass(widgets, key) as ctx:
        one_pass.store.command("FLUSHALL")
        with pytest.raises(Fenced):
            core_api(ctx).create_namespaced_pod_eviction(*pod, EVICTION)
        with pytest.raises(k8s.ApiException, match="the lease has run out"):
            run(core_api(ctx), pod, ["reboot"])
    assert "deletionTimestamp" not in ns.get("pods", "p")["metadata"]
    assert kubelet.seen == []


def test_each_request_takes_a_turn_of_the_rate_limit(one_pass, key, pod):
    turns = []
    with one_pass(widgets, key) as ctx:
        one_pass.cluster.traffic.take_turn = lambda: turns.append(1)
        core_api(ctx).read_namespaced_pod(*pod)
        run(core_api(ctx), pod, ["true"])
    assert len(turns) == 2


def test_models_are_applied_and_the_key_waits_for_a_scale_and_an_eviction(one_pass, ns, key):
    with one_pass(widgets, key) as ctx:
        ctx.apply(ReplicaSet, REPLICA_SET)
        ctx.create(Pod, {"metadata": k8s.V1ObjectMeta(name="p"), "spec": POD_SPEC})
    with one_pass(widgets, key) as ctx:
        ctx.apply(ReplicaSet, REPLICA_SET)
        assert one_pass.requests == []
        apps = k8s.AppsV1Api(ctx.api_client())
        apps.patch_namespaced_replica_set_scale("r", ns.name, {"spec": {"replicas": 3}})
        core_api(ctx).create_namespaced_pod_eviction("p", ns.name, EVICTION)
        assert awaited(one_pass) == {"r": AWAITING, "p": DELETED}
        spec = apps.read_namespaced_replica_set("r", ns.name).spec
        apps.delete_namespaced_replica_set("r", ns.name)
    assert (spec.replicas, spec.min_ready_seconds, ns.items("pods")) == (3, 5, [])


def test_refusals_are_the_packages_own_exceptions_and_quote_no_secret(one_pass, ns, key):
    with one_pass(widgets, key) as ctx:
        core = core_api(ctx)
        with pytest.raises(k8s.exceptions.NotFoundException) as missing:
            core.read_namespaced_pod("absent", ns.name)
        assert json.loads(missing.value.body)["details"]["name"] == "absent"
        secret = {"metadata": {"name": "s"}, "stringData": {"hunter 2": "x"}}
        with pytest.raises(k8s.ApiException, match="422") as invalid:
            core.create_namespaced_secret(ns.name, secret)
        assert "hunter" not in str(invalid.value)


def test_an_exception_that_is_not_caught_counts_as_our_own_error(one_pass, ns, key, pod):
    def outcome_of(call):
        controller = Controller("uncaught", Widget)
        controller.reconcile(lambda _, ctx: call(core_api(ctx)))
        with one_pass(controller, key):
            claim, dependencies = one_pass.current.claim, one_pass.current.dependencies
            passes = Passes(dependencies, Mock(), Mock(), log_each=False)
            return passes.run(claim)

    stale = {"metadata": {"resourceVersion": "1"}}
    conflict = outcome_of(lambda core: core.patch_namespaced_pod(*pod, stale))
    assert conflict.result == "requeue"
    assert conflict.notable.error.startswith("ApiError 409 Conflict at test_api_client.py:")

    missing = outcome_of(lambda core: core.read_namespaced_pod("absent", ns.name))
    assert missing.error.startswith(f"cluster {one_pass.cluster.name} answered 404 NotFound to GET")
    assert "headers" not in missing.trouble.traceback

    no_exec = outcome_of(lambda core: run(core, ("absent", ns.name), ["true"]))
    assert no_exec.notable.error.startswith("ApiError 404 NotFound")

    mistyped = outcome_of(lambda _: k8s.V1Secret(string_data={"password": b"hunter2"}))
    assert "string_data.password" in mistyped.error
    assert "hunter2" not in mistyped.error


def test_a_delete_with_an_empty_name_does_not_delete_all(one_pass, ns, key):
    ns.create("configmaps", "c")
    with one_pass(widgets, key) as ctx, pytest.raises(ValueError, match="the name is empty"):
        core_api(ctx).delete_namespaced_config_map("", ns.name)
    assert len(ns.items("configmaps")) == 1


def test_an_eviction_that_a_budget_refuses_holds_back_no_other_request(one_pass, ns, key):
    ns.pod("p", "guarded", "Running")
    budget = {"metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {}}}
    ns.server.call("POST", f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets", budget)
    with one_pass(widgets, key) as ctx, pytest.raises(k8s.ApiException, match="429"):
        core_api(ctx).create_namespaced_pod_eviction("p", ns.name, EVICTION)
    assert one_pass.cluster.traffic.held_kinds() == {}


def test_the_fake_serves_objects_and_says_what_it_lacks():
    ctx = FakeContext("shop/w", widgets)
    ctx.add(Widget, {"metadata": {"name": "w"}})
    ctx.add(Pod, {"metadata": {"name": "p"}, "spec": {"containers": [container()]}})
    ctx.apply(ReplicaSet, REPLICA_SET)
    core, apps = core_api(ctx), k8s.AppsV1Api(ctx.api_client())
    scale = apps.patch_namespaced_replica_set_scale("r", "shop", {"spec": {"replicas": 3}})
    assert scale.spec.replicas == apps.read_namespaced_replica_set("r", "shop").spec.replicas == 3
    with pytest.raises(TypeError, match="no logs"):
        core.read_namespaced_pod_log("p", "shop")
    assert len(core.list_namespaced_pod("shop").items) == 1
    core.create_namespaced_pod_eviction("p", "shop", EVICTION)
    assert core.list_namespaced_pod("shop").items == []
