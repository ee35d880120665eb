"""Installations that differ from the usual one in how they are deployed, or in their cluster."""

import pytest
import yaml

from kubeshard.errors import ApiError
from kubeshard_cli.sandbox.waiting import wait_for
from tests.node.workloads import expect_a_group_to_run
from tests.support import kubeclusters as kc
from tests.support.chart import helm

VALUES = {"controllers": ["podgroup"], "dashboard": {"enabled": True}}
# What OpenShift's `restricted-v2` adds to a pod: ids that no image knows, and the group root.
ASSIGNED_IDS = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}


def test_a_render_without_a_cluster_runs_under_any_user_and_keeps_its_passwords(release, ns):
    """As Argo CD deploys on OpenShift."""

    def sync(**values):
        flags = ("--kube-version=1.34.3", "--api-versions=security.openshift.io/v1")
        target = (release.name, f"--namespace={release.namespace}")
        rendered = helm("template", *target, *flags, values=VALUES | values).stdout
        manifests = [each for each in yaml.safe_load_all(rendered) if each]
        for each in manifests:
            if each["kind"] in ("Deployment", "Job"):
                each["spec"]["template"]["spec"]["securityContext"] |= ASSIGNED_IDS
        release.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(manifests))
        release.kubectl("wait", "--for=condition=Complete", "--timeout=3m", "jobs", "--all")
        release.wait_until_ready()
        return [secret["data"] for secret in release.items("secrets")]

    passwords = sync()
    assert sync(settings={"log-level": "debug"}) == passwords
    expect_a_group_to_run(ns, "gang")
    assert release.restarts() == {}


@pytest.mark.ipv6
def test_a_cluster_with_only_ipv6(release, ns):
    values = {"controllers": ["podgroup", "kubecluster"], "settings": {"slurm-init-image": "none"}}
    release.helm("install", values=VALUES | values | {"webhook": {"validateSpecs": True}})
    release.wait_until_ready()

    def is_refused_by_the_webhook():
        with pytest.raises(ApiError) as refusal:
            ns.create(
                "kubeclusters", "headless", spec=kc.spec_of(Controller=None, Cpu=kc.replicas())
            )
        return refusal.value.reason == "KubeClusterFailedValidation"

    wait_for(is_refused_by_the_webhook, "the webhook's Service")
    expect_a_group_to_run(ns, "gang")
    assert {":" in each["ip"] for pod in release.pods() for each in pod["status"]["podIPs"]} == {
        True
    }
