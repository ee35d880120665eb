"""Gang scheduling, and the operator's other settings."""

import re

import pytest

from kubeshard_cli.sandbox.waiting import wait_for
from tests.operations.test_bad_settings import refusal
from tests.support import kubeclusters as kc
from tests.support.installation import wait_for_log
from tests.support.kubeclusters import replicas
from tests.support.objects import LABEL, becomes
from tests.support.servers import WRITES, Audit

VOLCANO_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podgroups.scheduling.volcano.sh}
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, properties: {phase: {type: string}}}
            spec:
              type: object
              properties:
                minMember: {type: integer}
                minResources: {type: object, x-kubernetes-preserve-unknown-fields: true}
                priorityClassName: {type: string}
                queue: {type: string, default: default}
"""


def sized(count, **fields):
    return replicas(count, main={"resources": fields.pop("resources")}, **fields)


def test_gang_scheduling_through_our_own_podgroup(site, ns):
    site.start_all("kubecluster,podgroup", gang_scheduler_name="coscheduler")
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    site.server.call("POST", classes, {"metadata": {"name": ns.name}, "value": 10})
    kc.create(
        ns,
        run={"schedulingPolicy": {"scheduleTimeoutSeconds": 30}},
        Controller=sized(1, resources={"requests": {"cpu": 1}, "limits": {"memory": "9Gi"}}),
        Cpu=sized(2, resources={"requests": {"cpu": "500m"}}, schedulerName="another"),
        Gpu=sized(2, resources={"limits": {"memory": "1Gi"}}, priorityClassName=ns.name),
    )
    assert ns.get("podgroups", "c")["spec"] == {
        "minMember": 5,
        "minResources": {"cpu": "2", "memory": "2Gi"},
        "scheduleTimeoutSeconds": 30,
    }
    assert {pod["metadata"]["labels"][LABEL] for pod in ns.items("pods")} == {"c"}
    assert [ns.get("pods", f"c-{kind}-0")["spec"]["schedulerName"] for kind in ("gpu", "cpu")] == [
        "coscheduler",
        "another",
    ]
    kc.expect_event(ns, "SettedPodTemplateSchedulerName", "another", "Warning")
    ns.expect_group("c", "Scheduling", occupiedBy=f"{ns.name}/c")

    for policy, spec in (
        ({"minAvailable": 2, "scheduleTimeoutSeconds": None}, {"memory": "2Gi"}),
        ({"minResources": {"cpu": 7}}, {"cpu": 7}),
    ):
        run = {"runPolicy": {"schedulingPolicy": policy}}
        ns.patch("kubeclusters", "c", metadata={"annotations": {"a": "b"}}, spec=run)
        becomes(lambda: ns.get("podgroups", "c")["spec"], {"minMember": 2, "minResources": spec})
    assert ns.get("podgroups", "c")["metadata"]["annotations"] == {"a": "b"}

    ns.patch("kubeclusters", "c", spec={"runPolicy": {"suspend": True}})
    kc.expect_names(ns, "podgroups", [])
    kc.expect_event(ns, "ClusterTerminated")
    kc.expect_event(ns, "SuccessfulDeletePodGroup")


def test_with_volcano_pods_wait_for_its_crd_and_then_for_its_phase(site, ns):
    producer, _ = site.start_all("kubecluster", gang_scheduler_name="Volcano")
    created = kc.create(
        ns, run={"schedulingPolicy": {"priorityClass": "high"}}, wait=False, Cpu=replicas()
    )
    wait_for_log(producer, "does not serve PodGroup in scheduling.volcano.sh")
    kc.expect_state(ns, "Created")
    site.server.install_crds(VOLCANO_CRD)
    try:
        group = f"/apis/scheduling.volcano.sh/v1beta1/namespaces/{ns.name}/podgroups/c"
        wait_for(lambda: "lastReconcileTime" in ns.status("kubeclusters", "c"), "the wait")
        stored = site.server.call("PATCH", group, {"status": {"phase": "Pending"}})
        assert stored["spec"] == {"minMember": 2, "priorityClassName": "high", "queue": "default"}
        site.wait_until_idle()
        assert ns.items("pods") == []
        audit = Audit(site.server)
        site.server.call("PATCH", group, {"status": {"phase": "Inqueue"}})
        kc.expect_replicas(ns, created["spec"])
        pod = ns.get("pods", "c-cpu-0")
        assert pod["spec"]["schedulerName"] == "volcano"
        assert pod["metadata"]["annotations"] == {
            "scheduling.k8s.io/group-name": "c",
            "volcano.sh/task-spec": "Cpu",
        }
        assert audit.requests(*WRITES, resource="podgroups") == []
    finally:
        site.server.kubectl("delete", "--filename=-", stdin=VOLCANO_CRD)


def test_a_worker_whose_settings_need_a_view_that_nobody_fills_says_so(site, ns):
    site.launch("producer", "kubecluster")
    worker = site.launch("worker", "kubecluster", gang_scheduler_name="gang")
    kc.create(ns, wait=False)
    wait_for_log(worker, "no producer fills the view kubecluster/PodGroup")


OVERRIDE = """\
- name: wait
  image: {{.InitContainerImage}}
  command: [sh, -c, "ping -c {{ .MaxTries }} '{{.MasterAddr}}'"]
- name: ignored
"""


def test_schemas_and_init_containers_are_settings_given_as_flags_or_variables(site, ns, tmp_path):
    (file := tmp_path / "init.yaml").write_text(
        OVERRIDE.replace("\n", "\r\n"), encoding="utf-8-sig"
    )
    site.kubeshard(
        "run",
        *("--enable-scheme", "SLURM", "--slurm-init-image=example.com/slurm:2"),
        controllers="kubecluster",
        kubeconfig=site.kubeconfig,
        redis_url=site.redis_server.url,
        slurm_init_tries=7,
        slurm_init_file=file,
    )
    kc.create(ns, Cpu=replicas())
    [init] = ns.get("pods", "c-cpu-0")["spec"]["initContainers"]
    assert (init["name"], init["image"]) == ("wait", "example.com/slurm:2")
    assert re.search(r"cp -R .*\nexec sh -c 'ping -c 7 .*c-controller-0", init["command"][2])
    assert "ping" not in str(ns.get("pods", "c-controller-0")["spec"])
    kc.create(ns, "pbspro", name="disabled", wait=False)
    kc.expect_event(ns, "KubeClusterFailedValidation", "must be one of slurm")


def test_the_main_image_may_hold_the_programs_and_a_type_without_a_choice_is_off(site, ns):
    site.start_all("kubecluster", slurm_init_image="none", pbspro_init_image=None)
    kc.create(ns, Cpu=replicas())
    pod = ns.get("pods", "c-cpu-0")["spec"]
    assert "initContainers" not in pod
    assert "/etc/slurm" not in [each["mountPath"] for each in pod["containers"][0]["volumeMounts"]]
    kc.create(ns, "pbspro", name="disabled", wait=False)
    kc.expect_event(ns, "KubeClusterFailedValidation", "must be one of slurm, which")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"enable_scheme": "pbspro", "pbspro_init_image": None}, "KUBESHARD_PBSPRO_INIT_IMAGE"),
        ({"enable_scheme": "lsf"}, "unknown schema 'lsf'"),
        ({"slurm_init_tries": "many"}, "KUBESHARD_SLURM_INIT_TRIES is not valid"),
        ({"pbspro_init_file": "/nowhere"}, "cannot use the init container file /nowhere"),
    ],
)
def test_a_bad_setting_stops_the_start(site, settings, expected):
    assert expected in refusal(site, "worker", "kubecluster", **settings)


def test_there_is_no_default_image(site):
    line = refusal(site, "run", "kubecluster", **dict.fromkeys(kc.INIT_IMAGES))
    assert "set KUBESHARD_SLURM_INIT_IMAGE to an init image, or to none" in line


def test_a_flag_that_no_chosen_controller_has_is_refused(site):
    child = site.kubeshard("worker", "--gang-scheduler-name", "x", controllers="podgroup")
    assert child.process.wait(30) == 1
    assert "no such option: --gang-scheduler-name" in child.output()
