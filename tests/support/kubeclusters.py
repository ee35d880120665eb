"""Builds KubeClusters, and plays the scheduler and kubelet for their pods."""

import subprocess

from tests.support.objects import becomes, container

INIT_IMAGES = {"slurm_init_image": "example.com/slurm:1", "pbspro_init_image": "example.com/pbs:1"}
"""The settings without which the controller does not start."""


def replicas(count=1, policy=None, *, main=None, metadata=None, **pod_spec):
    template = {"spec": {"containers": [container("kubenode") | (main or {})], **pod_spec}}
    if metadata:
        template["metadata"] = metadata
    return {"replicas": count, "template": template} | ({"restartPolicy": policy} if policy else {})


def spec_of(schema="slurm", run=None, **groups):
    head = {"Server" if schema == "pbspro" else "Controller": replicas()}
    groups = {name: group for name, group in (head | groups).items() if group}
    return {"clusterType": schema, "clusterReplicaSpec": groups, "runPolicy": run or {}}


def create(ns, schema="slurm", run=None, *, name="c", wait=True, **groups):
    spec = spec_of(schema, run, **groups)
    created = ns.create("kubeclusters", name, spec=spec)
    if wait:
        expect_replicas(ns, spec, name)
    return created


def expect_replicas(ns, spec, name="c"):
    expected = [
        f"{name}-{kind.lower()}-{index}"
        for kind, group in spec["clusterReplicaSpec"].items()
        for index in range(group["replicas"])
    ]
    expect_names(ns, "pods", expected)
    expect_names(ns, "services", expected)
    becomes(lambda: "startTime" in ns.status("kubeclusters", name), True)


def names(ns, plural):
    return sorted(item["metadata"]["name"] for item in ns.items(plural))


def expect_names(ns, plural, expected):
    becomes(lambda: names(ns, plural), sorted(expected))


def conditions(ns, name="c"):
    stored = ns.status("kubeclusters", name).get("conditions", [])
    return [(each["type"], each["status"], each["reason"]) for each in stored]


def state(ns, name="c"):
    return next((kind for kind, _, _ in reversed(conditions(ns, name))), None)


def expect_state(ns, expected):
    becomes(lambda: state(ns), expected)


def events(ns, reason):
    return [event for event in ns.items("events") if event["reason"] == reason]


def expect_event(ns, reason, text="", kind=None):
    def matching():
        return [each for each in events(ns, reason) if text in each["message"]]

    becomes(lambda: bool(matching()) or [each["message"] for each in ns.items("events")], True)
    assert kind in (None, matching()[0]["type"])
    return matching()[0]


def uid(ns, plural, name):
    found = [item for item in ns.items(plural) if item["metadata"]["name"] == name]
    return found[0]["metadata"]["uid"] if found else None


def expect_replaced(ns, plural, name, old_uid):
    becomes(lambda: uid(ns, plural, name) in (None, old_uid), False)


def bind(ns, pod, node):
    binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
    ns.server.call("POST", ns.path("pods", pod, "binding"), binding)


def report(ns, pod, phase, exit_code=None, restarts=0, **state):
    """Returns the pod's UID."""
    if exit_code is not None:
        state = {"terminated": {"exitCode": exit_code, "reason": "Error"}}
    status = {"name": "kubenode", "restartCount": restarts, "state": state}
    status |= {"image": "none", "imageID": "", "ready": False}
    return ns.set_status("pods", pod, phase=phase, containerStatuses=[status])["metadata"]["uid"]


def check_scripts(files, pods):
    scripts = [("bash", text) for name, text in files.items() if "entrypoint" in name]
    assert len(scripts) == 2
    scripts += [("sh", pod["spec"]["initContainers"][-1]["command"][2]) for pod in pods]
    for shell, text in scripts:
        assert "{{" not in text
        subprocess.run([shell, "-n"], input=text, text=True, check=True)
