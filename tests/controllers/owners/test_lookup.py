"""The walk, through `kubeshard owner` and as a library. No Redis or producer runs here."""

import json

import pytest

from kubeshard import owners
from kubeshard.owners import OwnerKey, Owners
from kubeshard.owners.reader import Reader
from tests.controllers.owners.chains import CUSTOM, crd, owned_by
from tests.support.commands import kubeshard

GROUP = "test.kubeshard.dev"


def ask(ns, target, kubeconfig=None):
    """The exit status, and the JSON."""
    result = kubeshard(
        "owner", target, "-n", ns.name, "--json", kubeconfig=kubeconfig or ns.server.kubeconfig
    )
    assert result.stderr == ""
    return result.returncode, json.loads(result.stdout)


def as_json(key):
    return dict(zip(("apiVersion", "kind", "namespace", "name"), key, strict=False))


def expect(ns, target, owner, kinds, kubeconfig=None):
    status, answer = ask(ns, target, kubeconfig)
    assert (status, answer["owner"], answer["error"]) == (
        0 if owner else 3,
        owner and as_json(owner),
        None,
    )
    assert [hop["kind"] for hop in answer["chain"]] == kinds.split()
    return answer


def expect_error(ns, target, kind, text, kubeconfig=None):
    status, answer = ask(ns, target, kubeconfig)
    assert (status, answer["owner"], answer["chain"], answer["error"]["type"]) == (
        1,
        None,
        [],
        kind,
    )
    assert text in answer["error"]["message"]


def top(ns, key, mode="full"):
    return Owners(Reader(ns.server.cluster), mode).top_owner(key)


def plain(key):
    return key._replace(uid="")


def test_a_deployments_pods_also_in_the_middle_of_a_rollout(ns):
    web = ns.workload("Deployment", "web")
    ns.pod_names(1)
    ns.change(web, spec={"template": {"metadata": {"annotations": {"version": "2"}}}})
    answers = [
        expect(ns, f"pod/{pod}", web, "Pod ReplicaSet Deployment") for pod in ns.pod_names(2)
    ]
    assert len({answer["chain"][1]["name"] for answer in answers}) == 2
    assert answers[0]["chain"][2] == as_json(web) | {"uid": web.uid, "role": "well-known"}

    pod, replica_set, _ = (hop["name"] for hop in answers[0]["chain"])
    tree = kubeshard("owner", f"po/{pod}", "-n", ns.name, kubeconfig=ns.server.kubeconfig).stdout
    assert tree.splitlines() == [
        f"Deployment {ns.name}/web (well-known)  ← owner",
        f"└─ ReplicaSet {ns.name}/{replica_set} (well-known)",
        f"   └─ Pod {ns.name}/{pod}",
    ]


def test_a_cron_jobs_pod(ns):
    nightly = ns.cron_job("nightly")
    expect(ns, f"pod/{ns.pod_names(1)[0]}", nightly, "Pod Job CronJob")


@pytest.mark.parametrize("kind", ["Deployment", "deploy", "deployments.apps", "deployment.v1.apps"])
def test_kinds_are_taken_as_kubectl_takes_them(ns, kind):
    expect(ns, f"{kind}/web", ns.workload("Deployment", "web", 0), "Deployment")


def test_the_cluster_and_namespace_come_from_the_context(ns, tmp_path):
    ns.workload("Deployment", "web", 0)
    config = ns.server.config(name="other") | {"current-context": "absent"}
    config["contexts"][0]["context"]["namespace"] = ns.name
    (tmp_path / "config").write_text(json.dumps(config))
    assert (
        kubeshard(
            "owner", "deploy/web", "--cluster", "other", kubeconfig=tmp_path / "config"
        ).returncode
        == 0
    )


def test_a_stateful_set_under_an_unscalable_kind_is_its_own_answer_without_scale_access(
    ns, tmp_path
):
    database = ns.workload("StatefulSet", "db", owner=ns.make("Widget", "operator"))
    ns.pod_names(1)
    limited = ns.kubeconfig_for(tmp_path, ("", "pods"), ("apps", "statefulsets"))
    assert not expect(ns, "pod/db-0", database, "Pod StatefulSet Widget", limited)["complete"]
    assert expect(ns, "pod/db-0", database, "Pod StatefulSet Widget")["complete"]


@pytest.mark.parametrize("spec", [{"replicas": 1}, {}], ids=["with replicas", "replicas unset"])
def test_a_scalable_kind_above_an_unscalable_one_is_found(ns, spec):
    gadget = ns.make("Gadget", "top", spec=spec)
    database = ns.workload("StatefulSet", "db", owner=ns.make("Widget", "middle", gadget))
    ns.pod_names(1)
    answer = expect(ns, "pod/db-0", gadget, "Pod StatefulSet Widget Gadget")
    assert [hop["role"] for hop in answer["chain"]] == ["other", "well-known", "other", "scalable"]
    assert top(ns, database, "vpa") == plain(database)


def test_a_cluster_scoped_owner_has_no_namespace(ns):
    fleet = ns.make("Fleet", ns.name, spec={"replicas": 1})
    ns.pod_of("p", fleet)
    expect(ns, "pod/p", fleet._replace(namespace=""), "Pod Fleet")
    assert top(ns, fleet, "vpa") is None


def test_the_group_decides_what_is_well_known(ns):
    lookalike = ns.make("StatefulSet", "db", api=CUSTOM)
    assert top(ns, lookalike) is None
    with pytest.raises(owners.OwnerNotFound):
        top(ns, lookalike, "vpa")
    web = ns.workload("Deployment", "web", 0)
    for api in ("", "extensions/v1beta1", "apps/v1beta2"):
        assert top(ns, web._replace(api_version=api)) == plain(web)._replace(api_version=api)


def test_a_namesake_does_not_inherit_the_children(ns):
    for kind in ("Deployment", "Gadget"):
        real = ns.workload(kind, "x", 0)
        ns.pod_of(kind.lower(), real._replace(uid="earlier"))
    expect_error(ns, "pod/deployment", "OwnerNotFound", f"Deployment {ns.name}/x does not exist")
    expect(ns, "pod/gadget", None, "Pod Gadget")


def test_no_owner_is_no_error_but_no_object_is(ns):
    ns.pod_of("bare", None)
    expect(ns, "pod/bare", None, "Pod")
    for target in ("pod/absent", "deploy/absent", "gadget/absent"):
        expect_error(ns, target, "OwnerNotFound", "absent does not exist")
    assert top(ns, None) is None


def test_a_static_pods_node_is_told_apart(ns):
    ns.pod_of("static", OwnerKey("v1", "Node", "", "node", "uid"))
    expect_error(
        ns,
        "pod/static",
        "NodeInvalidOwner",
        "v1 / Node / node, last error node is not a valid owner",
    )


def test_a_cycle_and_an_overlong_chain(ns):
    chain = [ns.make("Widget", "w0")]
    for index in range(1, 33):
        chain.append(ns.make("Widget", f"w{index}", chain[-1]))
    expect(ns, "widget/w31", None, "Widget " * 32)
    expect_error(ns, "widget/w32", "OwnershipCycle", "over 32 hops")
    ns.change(chain[0], metadata=owned_by(chain[2]))
    expect_error(
        ns,
        "widget/w1",
        "OwnershipCycle",
        f"cycle detected in ownership chain: it returns to Widget {ns.name}/w1",
    )


def test_unknown_kinds_and_malformed_keys(ns):
    expect_error(ns, "nonsense/x", "OwnerLookupFailed", "a kind called 'nonsense'")
    ns.pod_of("p", OwnerKey("example.com/v1", "Mystery", "", "\x1b[2Jm", "uid"))
    expect_error(
        ns, "pod/p", "OwnerLookupFailed", 'does not serve Mystery in the API group "example.com"'
    )
    shown = kubeshard("owner", "pod/p", "-n", ns.name, kubeconfig=ns.server.kubeconfig).stderr
    assert shown.startswith("Error: OwnerLookupFailed") and "\\x1b" in shown
    for key in (("a/b/c", "Thing", ns.name, "x"), ("apps/v1", "Deployment", ns.name, "../x")):
        with pytest.raises(owners.InvalidKey):
            top(ns, OwnerKey(*key))
    assert "write KIND/NAME" in kubeshard("owner", "web", kubeconfig=ns.server.kubeconfig).stderr


def test_a_missing_permission_is_spelled_out(ns, tmp_path):
    ns.pod_of("custom", ns.make("Gadget", "g", spec={"replicas": 1}))
    ns.pod_of("built-in", ns.workload("Deployment", "web", 0))
    limited = ns.kubeconfig_for(tmp_path, ("", "pods"))
    for pod, permission in (
        ("custom", f'get on "gadgets/scale" in the API group "{GROUP}"'),
        ("built-in", 'get on "deployments" in the API group "apps"'),
    ):
        expect_error(ns, f"pod/{pod}", "OwnerLookupFailed", permission, limited)
    expect_error(ns, "widget/w", "OwnerLookupFailed", 'cannot get resource "widgets"', limited)


def test_a_crd_installed_a_moment_ago_is_found(ns):
    with pytest.raises(owners.OwnerLookupFailed, match="does not serve Novelty"):
        top(ns, OwnerKey(CUSTOM, "Novelty", ns.name, "n"))
    ns.server.install_crds(crd("Novelty", scalable=True))
    novelty = ns.make("Novelty", "n", spec={"replicas": 1})
    assert top(ns, novelty) == plain(novelty)


def test_the_vpa_audit(ns):
    def audit(*arguments):
        return kubeshard(
            "workloads", "--vpa", "-n", ns.name, *arguments, kubeconfig=ns.server.kubeconfig
        )

    assert (audit().returncode, audit().stderr) == (
        0,
        "Cluster main does not serve VerticalPodAutoscalers.\n",
    )
    api = "autoscaling.k8s.io/v1"
    ns.server.install_crds(crd("VerticalPodAutoscaler", api=api))
    web = ns.workload("Deployment", "web", 0)
    selecting = {"spec": {"replicas": 1}, "status": {"selector": "a=b"}}
    targets = {
        "a-valid": (web, "Valid"),
        "b-rival": (web._replace(api_version=""), "Valid"),
        "child": (ns.workload("StatefulSet", "child", 0, web), "NotTopmost"),
        "cron": (ns.cron_job("nightly"), "Valid"),
        "custom": (ns.make("Gadget", "selecting", **selecting), "Valid"),
        "missing": (web._replace(name="absent"), "TargetUnreadable"),
        "no-selector": (ns.make("Gadget", "blank", spec={"replicas": 1}), "TargetUnreadable"),
        "no-target": (None, "TargetUnreadable"),
        "orphan": (
            ns.workload("StatefulSet", "orphan", 0, web._replace(name="gone")),
            "LookupFailed",
        ),
    }
    for name, (key, _) in targets.items():
        reference = key and {"apiVersion": key.api_version, "kind": key.kind, "name": key.name}
        ns.make("VerticalPodAutoscaler", name, api=api, spec={"targetRef": reference})
    rows = {row["name"]: row for row in json.loads(audit("--json").stdout)}
    assert {name: row["verdict"] for name, row in rows.items()} == {
        n: v for n, (_, v) in targets.items()
    }
    assert rows["child"]["shouldTarget"] == as_json(web)
    assert (rows["b-rival"]["rivals"], rows["b-rival"]["winner"]) == (["a-valid"], "a-valid")
    assert "a-valid (a-valid wins)" in audit().stdout
