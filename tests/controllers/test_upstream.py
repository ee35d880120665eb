"""Runs only with `--upstream FOLDER`: the originals' CRDs and samples."""

from functools import partial

import pytest
import yaml

from kubeshard.nodematch import RESERVED_IP
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import wait_for
from tests.controllers.owners.chains import Chains
from tests.support.cloud import Cloud
from tests.support.commands import kubeshard
from tests.support.installation import Installation, wait_for_log
from tests.support.kubeclusters import check_scripts, expect_names, state
from tests.support.nodes import CORDON, Nodes, ready
from tests.support.objects import WIDGET_CRD, Namespace, becomes, container
from tests.support.servers import audited_server


@pytest.fixture(scope="module")
def upstream(pytestconfig):
    return pytestconfig.getoption("upstream") / "scheduler-plugins"


@pytest.fixture(scope="module")
def on_their_crds(upstream):
    with Sandbox() as sandbox:
        server = audited_server(sandbox, "upstream")
        theirs = [
            *upstream.glob("crds/*"),
            *upstream.parent.glob("kubecluster/*_kubeclusters.yaml"),
            *upstream.parent.glob("flipop/crds/*"),
        ]
        server.install_crds("\n---\n".join(path.read_text() for path in theirs))
        server.install_crds(WIDGET_CRD)  # which a namespace clears as well
        with Installation(server) as site:
            site.start_all("podgroup,elasticquota")
            yield site


@pytest.mark.parametrize("installation", ["on_their_crds", "scheduling"])
def test_their_samples_are_reconciled(request, upstream, installation):
    server = request.getfixturevalue(installation).server
    samples = [yaml.safe_load_all(path.read_text()) for path in upstream.glob("examples/*.yaml")]
    seen = set()
    for sample in (document for documents in samples for document in documents):
        name, spec = sample["metadata"]["name"], sample["spec"]
        seen.add(sample["kind"])
        if sample["kind"] == "PodGroup":
            with Namespace(server) as ns:
                server.kubectl("apply", "-n", ns.name, "-f", "-", stdin=yaml.dump(sample))
                ns.members(name, *["Running"] * spec["minMember"])
                ns.expect_group(name, "Running", running=spec["minMember"])
        elif sample["kind"] == "ElasticQuota":
            with Namespace(server, sample["metadata"]["namespace"]) as ns:
                server.kubectl("apply", "-f", "-", stdin=yaml.dump(sample))
                ns.pod("p", phase="Running", containers=[container(cpu="1500m")])
                ns.expect_used(name, dict.fromkeys(spec["max"], "0") | {"cpu": "1500m"})
    assert {"PodGroup", "ElasticQuota"} <= seen


def test_what_only_their_crds_admit_does_no_harm(on_their_crds):
    ns = Namespace(on_their_crds.server)
    ns.create("elasticquotas", "q", spec={"max": {"cpu": "1e1.5"}})
    ns.set_status("elasticquotas", "q", used={"cpu": "1e1.5", "memory": "1e999999999"})
    ns.expect_used("q", {"cpu": "0"})

    ns.group("odd", 1)
    ns.set_status("podgroups", "odd", scheduleStartTime="0000-01-01T00:00:00Z")
    wait_for_log(on_their_crds.children[0], f"PodGroup {ns.name}/odd does not fit")
    ns.group("plain", 1)
    ns.expect_group("plain", "Pending")


@pytest.mark.parametrize("installation", ["on_their_crds", "scheduling"])
def test_their_kubecluster_samples_run_unchanged(request, upstream, installation):
    server = request.getfixturevalue(installation).server
    samples = sorted(upstream.parent.glob("kubecluster/*-*.yaml"))
    assert len(samples) == 6
    with Installation(server) as site:
        site.start_all("kubecluster")
        for path in samples:
            sample = yaml.safe_load(path.read_text())
            name, kinds = sample["metadata"]["name"], sample["spec"]["clusterReplicaSpec"]
            pods = [f"{name}-{kind.lower()}-0" for kind in kinds]
            with Namespace(server) as ns:
                server.kubectl("apply", "--namespace", ns.name, "--filename", str(path))
                expect_names(ns, "pods", pods)
                expect_names(ns, "services", pods)
                files = ns.get("configmaps", name)["data"]
                check_scripts(files, ns.items("pods"))
                if name == "slurm-centos-sample":
                    assert "CPUs=2 RealMemory=2000 Gres=gpu:0" in files["slurm.conf"]
                for pod in pods:
                    ns.set_status("pods", pod, phase="Running")
                becomes(lambda name=name, ns=ns: state(ns, name), "Running")


def test_the_audit_reads_the_real_vpa_crd(on_their_crds, upstream):
    server = on_their_crds.server
    server.install_crds((upstream.parent / "vpa/vpa-v1-crd-gen.yaml").read_text())
    ns = Chains(server)
    ns.workload("Deployment", "web")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    ns.make("VerticalPodAutoscaler", "v", api="autoscaling.k8s.io/v1", spec={"targetRef": target})
    audit = kubeshard("workloads", "--vpa", kubeconfig=server.kubeconfig)
    assert audit.stdout.splitlines()[1].split()[2:5] == ["v", "Deployment/web", "Valid"]


@pytest.mark.parametrize("installation", ["on_their_crds", "scheduling"])
def test_their_flipop_samples_run_unchanged(request, upstream, installation):
    server = request.getfixturevalue(installation).server
    samples = sorted(upstream.parent.glob("flipop/examples/*.yaml"))
    if installation == "on_their_crds":  # which refuse their own record sets
        samples = [path for path in samples if "pool" in path.name]
    with Cloud() as cloud, Installation(server) as site, Namespace(server, "ingress") as ingress:
        site.variables = cloud.environment
        site.start_all("floatingippool,nodednsrecordset")
        for path in samples:
            sample = yaml.safe_load(path.read_text())
            spec, sample["metadata"]["namespace"] = sample["spec"], None
            cloud.zones["example.com"], cloud.holders = {}, dict.fromkeys(spec.get("ips", ()))
            with Nodes(server, cloud) as nodes:
                nodes.add(
                    *"abc",
                    labels={"doks.digitalocean.com/node-pool": "work"},
                    metadata={"annotations": {RESERVED_IP: "192.0.2.7"}},
                    spec={"taints": [CORDON]},
                )
                labels = dict(term.split("=") for term in spec["match"]["podLabel"].split(","))
                for node in map(nodes.full, "abc"):
                    ingress.pod(node, metadata={"labels": labels}, nodeName=node)
                    ingress.set_status("pods", node, phase="Running", **ready())
                # Their cool-off of 20 s leaves time for one assignment.
                server.kubectl("apply", "-n", nodes.name, "-f", "-", stdin=yaml.dump(sample))
                name = spec["dnsRecordSet"]["recordName"]
                found = wait_for(partial(cloud.records, "example.com", name), path.name)
                if "desiredIPs" in spec:
                    assert (len(cloud.holders), cloud.holders[found[0]]) == (3, nodes.droplets["a"])
                else:
                    plain = sorted(map(nodes.address, "abc"))
                    expected = ["192.0.2.7"] if "addressType" in spec else plain
                    becomes(partial(cloud.records, "example.com", name), expected)
