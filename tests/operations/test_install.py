"""Real `helm install`, and the processes started as its pods would be."""

import json
import subprocess
from base64 import b64encode
from urllib.request import Request

import pytest

from kubeshard.runtime.loading import crds_of, installed_names
from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support import kubeclusters as kc
from tests.support.chart import Release, grants
from tests.support.cloud import Cloud
from tests.support.hub import Publication, copies
from tests.support.installation import Installation, http
from tests.support.nodes import Nodes, ready
from tests.support.objects import WIDGET_CRD, Namespace, becomes, container
from tests.support.proxy import Proxy
from tests.support.servers import ROOT, WRITES, Audit, audited_server

SCALABLE = WIDGET_CRD.replace(
    "{status: {}}", "{scale: {specReplicasPath: .spec.n, statusReplicasPath: .status.n}}"
)
OWNERS = {
    "v1": ["ReplicationController"],
    "apps/v1": ["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"],
    "batch/v1": ["CronJob", "Job"],
}


@pytest.fixture(scope="module")
def bare():
    with Sandbox() as sandbox:
        flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
        yield audited_server(sandbox, "bare", permitted=False, flags=flags)


@pytest.fixture
def release(bare):
    with Installation(bare) as site:
        ns = Namespace(bare)
        restricted = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        bare.call("PATCH", f"/api/v1/namespaces/{ns.name}", {"metadata": {"labels": restricted}})
        yield Release(site, ns.name)
    # The next test's release must find no CRD that another one has installed.
    bare.kubectl("delete", "crd", "--all")


def test_install_upgrade_and_uninstall_keep_crds_and_users_objects(release, bare):
    bare.install_crds(crds_of(["elasticquota"]))
    theirs = release.get("crd", "elasticquotas.scheduling.x-k8s.io")
    values = {
        "controllers": ["podgroup", "elasticquota", "replication"],
        "dashboard": {"enabled": True},
    }
    release.helm("install", values | {"autoscaling": {"mode": "hpa"}})
    for component in ("producer", "worker", "valkey", "dashboard"):
        template = release.get("deployment", f"kubeshard-{component}")["spec"]["template"]
        template["metadata"]["name"] = component
        bare.call("POST", f"/api/v1/namespaces/{release.namespace}/pods?dryRun=All", template)
        assert template["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    password = release.get("secret", "kubeshard-valkey")["data"]
    release.helm("upgrade", values)
    release.helm("rollback")  # it warns if the identity namespace has left the release
    bare.kubectl("wait", "--for=condition=Established", "crd", "--all")
    (ns := Namespace(bare)).group("mine", 1)
    publication = Publication(bare, "p", "configmaps")
    publication.edit(metadata={"finalizers": ["a.b/theirs", "cache.kcp.io/clustercachedresource"]})

    release.helm("upgrade", values | {"controllers": ["elasticquota", "replication"]})
    assert release.get("secret", "kubeshard-valkey")["data"] == password
    assert "podgroups" not in str(
        release.get("clusterrole", f"{release.namespace}:kubeshard-worker")
    )
    release.helm("uninstall")
    kinds = "deployments,secrets,services,serviceaccounts,networkpolicies,pdb"
    assert bare.kubectl("get", kinds, "-n", release.namespace, "-o", "name") == ""
    assert release.namespace not in bare.kubectl("get", "clusterroles,roles", "-A", "-o", "name")
    assert release.get("crd", "elasticquotas.scheduling.x-k8s.io") == theirs
    assert ns.get("podgroups", "mine")
    variables = environment(controllers="replication", kubeconfig=bare.kubeconfig)
    subprocess.run([*KUBESHARD, "clear-finalizers"], env=variables, check=True)
    assert publication.get()["metadata"]["finalizers"] == ["a.b/theirs"]
    publication.edit(metadata={"finalizers": None})
    release.helm("install", values)
    release.helm("uninstall")


def test_every_controller_runs_on_exactly_the_permissions_that_it_gets(release, bare):
    with Cloud() as cloud, Proxy(bare) as proxy:
        secret = {"metadata": {"name": "cloud"}, "stringData": cloud.environment}
        bare.call("POST", f"/api/v1/namespaces/{release.namespace}/secrets", secret)
        owner_rule = {
            "apiGroups": ["test.kubeshard.dev"],
            "resources": ["widgets"],
            "verbs": ["get"],
        }
        release.helm(
            "install",
            {
                "controllers": installed_names(),
                "settings": {"publish": "limitranges", "slurm-init-image": "none"},
                "rbac": {"extraRules": [owner_rule]},
                "worker": {"envFrom": [{"secretRef": {"name": "cloud"}}]},
                "dashboard": {"enabled": True, "password": "dashboard-password"},
            },
        )
        bare.install_crds(SCALABLE)
        bare.kubectl("wait", "--for=condition=Established", "crd", "--all")
        audit = Audit(bare)
        proxy.lose_first_answers()  # some permissions serve only to check unconfirmed writes
        release.start("valkey")
        children = [release.start("producer"), release.start("worker", proxy.port)]
        dashboard = release.start("dashboard")
        with Nodes(bare, cloud) as ns:
            for scenario in (scheduling, owners, nodes, replication, kubecluster):
                scenario(ns)
        login = {"Authorization": f"Basic {b64encode(b':dashboard-password').decode()}"}
        assert http(0, "", Request(f"http://127.0.0.1:{dashboard.port}/", headers=login))[0] == 200
        assert [http(child.port, "/readyz")[0] for child in children] == [200, 200]

        roles = json.loads(bare.kubectl("get", "clusterroles,roles", "-A", "-o", "json"))["items"]
        ours = grants(
            each for each in roles if each["metadata"]["name"].startswith(release.namespace)
        )
        # The admission plugin asks for this one by itself, so it is in no audit log.
        unaudited = {("worker", "kubecluster.org", "kubeclusters/finalizers", "update")}
        # Nor is this one, which the server asks for when a PUT creates the Lease.
        unaudited.add(("worker", "coordination.k8s.io", "leases", "create"))
        becomes(lambda: {(role, *rest) for role, _, *rest in ours} - used(audit), unaudited)
        refused = [each for each in requests(audit) if each["responseStatus"]["code"] == 403]
        assert [each["requestURI"] for each in refused] == []
        release.site.stop(*children)
    release.helm("uninstall")


def test_the_tutorials_controller_is_deployed_from_its_file(release, bare):
    tutorial = ROOT / "examples/tutorial"
    printed = [*KUBESHARD, "chart-values", "--controllers", "my_controller.py"]
    release.helm(
        "install", json.loads(subprocess.check_output(printed, cwd=tutorial, env=environment()))
    )
    bare.kubectl("wait", "--for=condition=Established", "crd", "--all")
    children = [release.start(component) for component in ("valkey", "producer", "worker")]
    release.site.apply(tutorial / "website.yaml")
    wait_for(lambda: release.site.get("website", "blog").get("status"), "its status")
    assert release.site.get("deployment", "blog")["spec"]["replicas"] == 2
    release.site.stop(*children)
    release.helm("uninstall")


def requests(audit):
    return [each for each in audit.requests("get", "list", "watch", *WRITES) if "objectRef" in each]


def used(audit):
    found = set()
    for each in requests(audit):
        about, role = each["objectRef"], each["user"]["username"].rpartition("-")[2]
        resource = "/".join(filter(None, [about["resource"], about.get("subresource")]))
        named = (
            ("*", "*/scale")
            if resource.endswith("/scale")
            else (about.get("apiGroup", ""), resource)
        )
        found.add((role, *named, each["verb"]))
    return found


def scheduling(ns):
    ns.group("g", 1)
    ns.create("elasticquotas", "q")
    for cpus in "123":
        ns.pod(f"g-{cpus}", "g", "Running", containers=[container(cpu="1")])
        ns.expect_used("q", {"cpu": cpus})
    ns.set_status("pods", "g-1", phase="Succeeded")
    ns.expect_group("g", "Finished", running=2, succeeded=1)


def owners(ns):
    """An owner that the cache lacks is read live."""
    references = [(api, kind, "absent") for api in OWNERS for kind in OWNERS[api]]
    references.append(("test.kubeshard.dev/v1", "Widget", ns.widget("w", n=1)["metadata"]["uid"]))
    for api, kind, uid in references:
        owner = {"apiVersion": api, "kind": kind, "name": "w", "uid": uid, "controller": True}
        ns.pod(kind.lower(), metadata={"ownerReferences": [owner]})


def nodes(ns):
    ns.add("a")
    ns.run_pod("proxy", "a", {"app": "proxy"})
    ns.pool(desiredIPs=1)
    ns.record_set(match={"podLabel": "app=proxy"})
    ns.expect_published("a")
    wait_for(lambda: ns.annotation("a"), "the annotation")
    ns.set_status("pods", "proxy", **ready("False"))
    ns.expect_published()
    ns.edit("a", status=ready("False"))
    becomes(lambda: ns.annotation("a"), None)


def replication(ns):
    path = f"/api/v1/namespaces/{ns.name}/limitranges"
    ns.server.call("POST", path, {"metadata": {"name": "l"}, "spec": {"limits": []}})
    publication = Publication(ns.server, "limits", "limitranges")
    publication.expect_ready(1)
    ns.server.call("PATCH", f"{path}/l", {"metadata": {"labels": {"new": "label"}}})
    wait_for(lambda: '"new"' in json.dumps(copies(ns.server)), "the update")
    publication.edit(spec={"names": ["other"]})
    becomes(lambda: copies(ns.server), {})
    publication.delete()


def kubecluster(ns):
    def names(plural):
        return [name for name in kc.names(ns, plural) if name == "c" or name.startswith("c-")]

    run = {"ttlSecondsAfterFinished": 0, "cleanKubeNodePolicy": "All"}
    kc.create(ns, run=run, wait=False, Cpu=kc.replicas(1, "ExitCode"))
    becomes(lambda: (len(names("pods")), len(names("services"))), (2, 2))
    for plural in ("pods", "services", "secrets", "configmaps"):  # it puts its labels back
        name = names(plural)[-1]
        ns.patch(plural, name, metadata={"labels": None})
        wait_for(lambda p=plural, n=name: ns.get(p, n)["metadata"].get("labels"), "the labels")
    kc.expect_replaced(ns, "pods", "c-cpu-0", kc.report(ns, "c-cpu-0", "Failed", 137))
    kc.report(ns, "c-controller-0", "Failed", 1)
    becomes(lambda: kc.names(ns, "kubeclusters"), [])
