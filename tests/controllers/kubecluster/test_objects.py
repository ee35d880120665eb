"""What is created for a cluster."""

import os
import re
import subprocess
from base64 import b64decode, b64encode

import pytest
import yaml

from tests.support import kubeclusters as kc
from tests.support.installation import logged
from tests.support.kubeclusters import replicas
from tests.support.objects import becomes, container
from tests.support.servers import ROOT, WRITES, Audit

pytestmark = pytest.mark.usefixtures("operator")

LABELS = {
    "kubeclusetr.org/controller-name": "kubecluster-controller",
    "kubeclusetr.org/clusetr-name": "c",
    "kubeclusetr.org/clusetr-type": "slurm",
}


def conf(ns):
    return ns.get("configmaps", "c")["data"]["slurm.conf"]


def node_lines(ns):
    return re.findall(r"^NodeName=(.*) State=UNKNOWN$", conf(ns), re.M)


def mounts(container):
    return {
        each["mountPath"]: (each["name"], each.get("subPath")) for each in container["volumeMounts"]
    }


def env(container):
    return {each["name"]: each.get("value") for each in container.get("env", [])}


def test_a_slurm_cluster(ns):
    main = {
        "args": ["kept"],
        "securityContext": {"runAsUser": 5, "runAsGroup": 5},
        "resources": {"requests": {"cpu": "2", "memory": "2Gi"}},
    }
    metadata = {
        "labels": {"mine": "yes", "kubeclusetr.org/replica-index": "9"},
        "annotations": {"note": "kept"},
    }
    workers = replicas(2, main=main, metadata=metadata, initContainers=[container("prepare")])
    workers["template"]["spec"]["containers"].append(container("sidecar"))
    created = kc.create(ns, Cpu=workers)

    owner = {
        "apiVersion": "kubecluster.org/v1alpha1",
        "kind": "KubeCluster",
        "name": "c",
        "uid": created["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    for plural in ("pods", "services", "configmaps", "secrets"):
        for item in ns.items(plural):
            assert item["metadata"]["ownerReferences"] == [owner]
            assert LABELS.items() <= item["metadata"]["labels"].items()
    head, pod = ns.get("pods", "c-controller-0"), ns.get("pods", "c-cpu-1")
    own = LABELS | {"kubeclusetr.org/replica-type": "cpu", "kubeclusetr.org/replica-index": "1"}
    assert (pod["metadata"]["labels"], pod["metadata"]["annotations"]) == (
        own | {"mine": "yes"},
        {"note": "kept"},
    )
    assert head["metadata"]["labels"]["kubeclusetr.org/clusetr-role"] == "controller"
    assert (pod["spec"]["dnsPolicy"], pod["spec"]["restartPolicy"]) == (
        "ClusterFirstWithHostNet",
        "Always",
    )

    (main, sidecar), (prepare, init) = pod["spec"]["containers"], pod["spec"]["initContainers"]
    ports = {each["name"]: each["containerPort"] for each in main["ports"]}
    assert all(10_000 <= port <= 20_000 for port in ports.values())
    assert f"SlurmctldPort={ports['slurmctl-port']}\nSlurmdPort={ports['slurmd-port']}\n" in conf(
        ns
    )
    common = {
        "LOCAL_NAME": None,
        "LOCAL_IP": None,
        "SLURMD_PORT": str(ports["slurmd-port"]),
        "SLURMCTL_PORT": str(ports["slurmctl-port"]),
        "SLURM_CONTROLLER_ADDRESS": "c-controller-0",
        "SLURM_CONF": "/etc/slurm/slurm.conf",
        "SLURM_ROLE": "Cpu",
        "SLURM_WORKER_REPLICAS": "2",
    }
    assert env(main) == common | {"LOCAL_CPU": "2", "LOCAL_GPU": "0", "LOCAL_MEM": "2Gi"}
    assert (env(prepare), env(sidecar), "volumeMounts" in sidecar) == (common, {}, False)
    assert (main["args"], main["securityContext"]) == (
        ["kept"],
        {"runAsUser": 0, "runAsGroup": 5},
    )
    assert mounts(main) == {
        "/etc/slurm": ("slurm-config-dir", None),
        "/etc/kubecluster": ("c", None),
        "/etc/slurm/munge/munge/munge.key": ("munge-key", "munge.key"),
        "/tmp/entrypoint.sh": ("c", "worker-entrypoint"),
    }
    assert mounts(init) == mounts(prepare)
    assert mounts(init)["/tmp/configmap-ready"] == ("c", None)
    assert (init["name"], init["image"]) == ("init-slurm", kc.INIT_IMAGES["slurm_init_image"])
    assert "nslookup" not in head["spec"]["initContainers"][0]["command"][2]
    assert pod["spec"]["volumes"][2]["secret"] == {"secretName": "c-munge", "defaultMode": 0o400}

    service = ns.get("services", "c-cpu-1")["spec"]
    assert (service["clusterIP"], service["selector"]) == ("None", own)
    assert {each["name"]: each["port"] for each in service["ports"]} == ports
    assert node_lines(ns) == [
        f"c-cpu-{n} NodeAddr=c-cpu-{n} CPUs=2 RealMemory=2000 Gres=gpu:0" for n in range(2)
    ]
    kc.check_scripts(ns.get("configmaps", "c")["data"], [head, pod])
    assert kc.expect_event(ns, "SlurmPortsNotSet", str(ports["slurmd-port"]))["source"] == {
        "component": "kubecluster-controller"
    }
    kc.expect_event(ns, "SuccessfulCreatePod", "c-cpu-1", "Normal")
    kc.expect_event(ns, "SuccessfulCreateService", "c-controller-0")


def test_the_munge_key_stays_in_its_secret(operator, ns):
    kc.create(ns)
    key = ns.get("secrets", "c-munge")["data"]["munge.key"]
    assert len(b64decode(key)) == 1024
    assert "binaryData" not in ns.get("configmaps", "c")
    operator.wait_until_idle()
    everything = operator.dump() + "".join(each.output() for each in operator.children).encode()
    assert key[:40].encode() not in everything
    assert b64decode(key)[:30] not in everything


def test_a_pbs_cluster(ns):
    kc.create(ns, "pbspro", Cpu=replicas(2))
    files, pod = ns.get("configmaps", "c")["data"], ns.get("pods", "c-cpu-0")
    [main] = pod["spec"]["containers"]
    assert [each["containerPort"] for each in main["ports"]] == [15001, 17001, 15004]
    assert env(main)["PBS_SERVER_ADDRESS"] == "c-server-0"
    assert mounts(main) == {
        "/etc/pbs.conf": ("c", "pbs-worker.conf"),
        "/tmp/worker-entrypoint.sh": ("c", "worker-entrypoint.sh"),
        "/tmp/var/spool/pbs/mom_priv/config": ("c", "privConfig"),
        "/mnt/share": ("pbs-opt-dir", None),
    }
    assert files["privConfig"] == "$clienthost c-server-0\n"
    assert "PBS_SERVER=c-server-0\n" in files["pbs-worker.conf"]
    assert ["PBS_START_SERVER=1" in files[f"pbs-{r}.conf"] for r in ("server", "worker")] == [
        True,
        False,
    ]
    assert "for node in c-server-0 c-cpu-0 c-cpu-1; do" in files["entrypoint.sh"]
    assert ns.items("secrets") == []
    kc.check_scripts(files, ns.items("pods"))


@pytest.mark.parametrize("example", ["slurm.yaml", "pbspro.yaml"])
def test_the_examples_run(ns, example):
    manifest = yaml.safe_load((ROOT / "examples" / example).read_text())
    ns.create("kubeclusters", "c", spec=manifest["spec"])
    becomes(lambda: len(ns.items("services")), 3)


@pytest.mark.parametrize(
    ("resources", "extra", "size"),
    [
        (None, {}, "CPUs=8 RealMemory=32000 Gres=gpu:0"),
        ({"requests": {"cpu": 0.25, "memory": "512Mi"}}, {}, "CPUs=1 RealMemory=500 Gres=gpu:0"),
        (
            {"limits": {"cpu": "3500m", "z.com/gpu": 1, "a.com/GPU": 4}},
            {},
            "CPUs=3 RealMemory=32000 Gres=gpu:4",
        ),
        (
            {"requests": {"cpu": 2, "memory": "1Gi"}},
            {"initContainers": [container("big", cpu="5")]},
            "CPUs=5 RealMemory=1000 Gres=gpu:0",
        ),
    ],
)
def test_node_sizes(ns, resources, extra, size):
    kc.create(ns, Cpu=replicas(main={"resources": resources}, **extra))
    assert node_lines(ns) == [f"c-cpu-0 NodeAddr=c-cpu-0 {size}"]


def test_the_users_own_names_and_ports_are_kept(ns):
    ports = [
        {"containerPort": 53, "protocol": "UDP"},
        {"containerPort": 53},
        {"containerPort": 6818, "name": "slurmd-port"},
        {"containerPort": 6817, "name": "slurmctl-port"},
    ]
    group = replicas(
        policy="ExitCode",
        main={"name": "node", "ports": ports},
        volumes=[{"name": "c", "emptyDir": {}}],
        restartPolicy="Always",
    )
    spec = kc.spec_of(Controller=None, CONTROLLER=group) | {"mainContainer": "node"}
    ns.create("kubeclusters", "c", spec=spec)
    kc.expect_replicas(ns, spec)
    pod = ns.get("pods", "c-controller-0")["spec"]
    assert mounts(pod["containers"][0])["/tmp/entrypoint.sh"] == ("c-1", "controller-entrypoint")
    assert (pod["restartPolicy"], len(pod["containers"][0]["ports"])) == ("Never", 4)
    listed = ns.get("services", "c-controller-0")["spec"]["ports"]
    assert [(each["name"], each["protocol"]) for each in listed] == [
        ("udp-53", "UDP"),
        ("tcp-53", "TCP"),
        ("slurmd-port", "TCP"),
        ("slurmctl-port", "TCP"),
    ]
    assert "SlurmctldPort=6817\nSlurmdPort=6818\n" in conf(ns)
    assert list(ns.status("kubeclusters", "c")["replicaStatuses"]) == ["Controller"]
    kc.expect_event(ns, "SettedPodTemplateRestartPolicy", kind="Warning")
    assert kc.events(ns, "SlurmPortsNotSet") == []


def test_scaling_reaches_the_node_list_and_keeps_the_ports_and_key(ns):
    kc.create(ns, Cpu=replicas(3), Gpu=replicas(1))
    before = re.findall(r"Port=\d+", conf(ns)), ns.get("secrets", "c-munge")
    first = kc.uid(ns, "pods", "c-cpu-0")
    for change, pods in (
        (
            {"Cpu": {"replicas": 1}, "Gpu": None, "Big": replicas(2)},
            ["c-big-0", "c-big-1", "c-cpu-0"],
        ),
        ({"Big": {"replicas": 0}}, ["c-cpu-0"]),
    ):
        ns.patch("kubeclusters", "c", spec={"clusterReplicaSpec": change})
        for plural in ("pods", "services"):
            kc.expect_names(ns, plural, ["c-controller-0", *pods])
        assert [line.split()[0] for line in node_lines(ns)] == pods
    assert (re.findall(r"Port=\d+", conf(ns)), ns.get("secrets", "c-munge")) == before
    assert kc.uid(ns, "pods", "c-cpu-0") == first
    assert set(ns.status("kubeclusters", "c")["replicaStatuses"]) == {"Controller", "Cpu", "Big"}
    kc.expect_event(ns, "SuccessfulDeletePod", "c-gpu-0")


def test_whatever_is_removed_or_edited_is_put_back(ns):
    kc.create(ns, Cpu=replicas())
    original = conf(ns)
    for plural, name in (("pods", "c-cpu-0"), ("services", "c-cpu-0"), ("configmaps", "c")):
        old = kc.uid(ns, plural, name)
        ns.delete(plural, name)
        kc.expect_replaced(ns, plural, name, old)
    assert conf(ns) == original
    ns.patch("configmaps", "c", data={"slurm.conf": original + "Edited=1\n"})
    becomes(lambda: conf(ns), original)
    labels = ns.get("pods", "c-cpu-0")["metadata"]["labels"]
    ns.patch("pods", "c-cpu-0", metadata={"labels": None})
    becomes(lambda: ns.get("pods", "c-cpu-0")["metadata"].get("labels"), labels)


def test_a_pod_beyond_the_replicas_goes_and_an_unreadable_one_is_left(operator, ns):
    created = kc.create(ns)
    template = ns.get("pods", "c-controller-0")["metadata"]
    for name, index in (("unreadable", "x"), ("beyond", "7")):
        labels = template["labels"] | {"kubeclusetr.org/replica-index": index}
        ns.pod(name, metadata={"labels": labels, "ownerReferences": template["ownerReferences"]})
    kc.expect_names(ns, "pods", ["c-controller-0", "unreadable"])
    [record, *_] = [each for child in operator.children for each in logged(child, "left alone")]
    assert (record["Pod"], record["owner"]) == (f"{ns.name}/unreadable", f"{ns.name}/c")
    assert record["uid"] == kc.uid(ns, "pods", "unreadable") != created["metadata"]["uid"]


def test_on_the_host_network_nodes_take_their_hosts_names(ns):
    kc.create(
        ns, Controller=replicas(hostNetwork=True), Cpu=replicas(hostNetwork=True), Gpu=replicas()
    )

    def readiness():
        files = ns.get("configmaps", "c")["data"]
        return files["ready"], files["hostNetWorkNodesList"]

    assert readiness() == ("false", "c-controller-0,c-cpu-0")
    kc.bind(ns, "c-cpu-0", "host-b")
    becomes(readiness, ("false", "c-controller-0"))
    kc.bind(ns, "c-controller-0", "host-a")
    becomes(readiness, ("true", ""))
    assert "ControlMachine=host-a\nControlAddr=c-controller-0\n" in conf(ns)
    assert [line.split()[:2] for line in node_lines(ns)] == [
        ["host-b", "NodeAddr=c-cpu-0"],
        ["c-gpu-0", "NodeAddr=c-gpu-0"],
    ]


@pytest.mark.parametrize(
    ("failing", "code"), [("", 0), ("cp", 1), ("nslookup", 0), ("nslookup getent", 1)]
)
def test_a_workers_init_script_fails_when_its_work_does(ns, tmp_path, failing, code):
    kc.create(ns, "pbspro", Cpu=replicas())
    for program in ("cp", "nslookup", "getent", "sleep"):
        (tmp_path / program).write_text(f"#!/bin/sh\nexit {int(program in failing.split())}\n")
        (tmp_path / program).chmod(0o755)
    command = ns.get("pods", "c-cpu-0")["spec"]["initContainers"][0]["command"]
    path = f"{tmp_path}:{os.environ['PATH']}"
    assert subprocess.run(command, env={"PATH": path}).returncode == code


def test_a_cluster_that_the_original_built_keeps_its_key_and_ports(ns):
    created = kc.create(ns, wait=False, Controller=replicas(-1))  # invalid, so nothing is built yet
    owner = {
        "apiVersion": created["apiVersion"],
        "kind": "KubeCluster",
        "name": "c",
        "controller": True,
    }
    key = b64encode(b"k" * 1024).decode()
    ns.create(
        "configmaps",
        "c",
        {"ownerReferences": [owner | {"uid": created["metadata"]["uid"]}]},
        data={"slurm.conf": "SlurmctldPort=11111 \nSlurmdPort=12222 \n"},
        binaryData={"munge.key": key},
    )
    ns.patch("kubeclusters", "c", spec={"clusterReplicaSpec": {"Controller": {"replicas": 1}}})
    kc.expect_names(ns, "pods", ["c-controller-0"])
    assert ns.get("secrets", "c-munge")["data"] == {"munge.key": key}
    assert ns.get("configmaps", "c")["binaryData"] == {"munge.key": key}  # its pods mount this
    assert "SlurmctldPort=11111\nSlurmdPort=12222\n" in conf(ns)


@pytest.mark.parametrize(
    ("plural", "name", "content"),
    [
        ("configmaps", "c", {"data": {"a": "b"}}),
        ("secrets", "c-munge", {}),
        ("pods", "c-controller-0", {"spec": {"containers": [container()]}}),
        ("services", "c-controller-0", {"spec": {"clusterIP": "None"}}),
    ],
)
def test_somebody_elses_object_of_the_same_name_is_never_touched(
    operator, ns, plural, name, content
):
    theirs = ns.create(plural, name, {"labels": LABELS}, **content)
    kc.create(ns, wait=False)
    kc.expect_event(ns, "ErrResourceExists", name, "Warning")
    ns.patch("kubeclusters", "c", spec={"runPolicy": {"suspend": True}})
    kc.expect_state(ns, "Suspended")
    operator.wait_until_idle()
    assert ns.get(plural, name) == theirs
    ns.patch("kubeclusters", "c", spec={"runPolicy": {"suspend": False}})
    becomes(lambda: kc.conditions(ns)[-1][1], "False")
    ns.delete(plural, name)
    kc.expect_replaced(ns, plural, name, theirs["metadata"]["uid"])


PATH = "spec.clusterReplicaSpec"


@pytest.mark.parametrize(
    ("name", "spec", "field"),
    [
        ("a.b", kc.spec_of(), "metadata.name"),
        ("c", kc.spec_of("Slurm"), "spec.clusterType"),
        ("c", kc.spec_of(Controller=None), f"{PATH}: needs the replica type Controller"),
        ("c", kc.spec_of("pbspro", Server=replicas(2)), f"{PATH}.Server.replicas"),
        ("c", kc.spec_of(Cpu=replicas(-1)), f"{PATH}.Cpu.replicas"),
        ("c", kc.spec_of(Cpu=replicas(1, "Sometimes")), f"{PATH}.Cpu.restartPolicy"),
        ("c", kc.spec_of(Cpu=replicas(), cpu=replicas()), "only in case"),
        ("c", kc.spec_of(**{"a\nb=$(reboot)": replicas()}), "a replica type must be"),
        ("c", kc.spec_of(**{"x" * 59: replicas(11)}), "over 63 characters"),
        ("c", kc.spec_of(Cpu={"replicas": 1}), f"{PATH}.Cpu.template"),
        ("c", kc.spec_of(Cpu=replicas(containers=[])), "Cpu.template.spec.containers"),
        ("c", kc.spec_of(Cpu=replicas(main={"image": ""})), "containers[0].image"),
        ("c", kc.spec_of(Cpu=replicas(main={"name": "x"})), "needs a container named kubenode"),
        (
            "c",
            kc.spec_of(Cpu=replicas(main={"resources": {"limits": {"cpu": "1\nProlog=/x"}}})),
            "containers[0].resources.limits",
        ),
        ("c", kc.spec_of(run={"backoffLimit": -1}), "spec.runPolicy.backoffLimit"),
        ("c", kc.spec_of(Cpu=replicas(10_000)), "at most 10000"),
        ("c", kc.spec_of(Cpu=replicas(2**31 - 1)), "at most 10000"),
        ("c", kc.spec_of(Cpu=replicas(2001, hostNetwork=True)), "at most 2000"),
    ],
)
def test_an_invalid_spec_gives_an_event_and_creates_nothing(operator, ns, name, spec, field):
    audit = Audit(ns.server)
    ns.create("kubeclusters", name, spec=spec)
    kc.expect_event(ns, "KubeClusterFailedValidation", field, "Warning")
    operator.wait_until_idle()
    assert {
        each["objectRef"]["resource"] for each in audit.requests(*WRITES, namespace=ns.name)
    } <= {"events"}
    assert not operator.client.keys("*:failures")


@pytest.mark.parametrize("schema", ["slurm", "pbspro"])
def test_the_files_of_the_largest_cluster_fit_a_configmap(ns, schema):
    ns.create("resourcequotas", "none", spec={"hard": {"pods": 0}})
    ns.set_status("resourcequotas", "none", hard={"pods": "0"}, used={"pods": "0"})
    kc.create(ns, schema, wait=False, **{"w" * 55: replicas(9_999)})
    kc.expect_event(ns, "FailedCreatePod", "exceeded quota")
    files = ns.get("configmaps", "c")["data"]
    assert re.search(r"c-w+-(\[0-9998\]|\{0\.\.9998\})", "".join(files.values()))
    kc.check_scripts(files, [])
