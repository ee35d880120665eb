"""The chart's webhook, and the bundled kinds that it can refuse."""

import json
import subprocess

import pytest

from kubeshard_cli.children import KUBESHARD, environment
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.engine.webhooks.rig import SITES, Rig, registered
from tests.operations.test_chart import named, pod_of, variables
from tests.support.chart import Release, helm, render
from tests.support.installation import http

POOLS = {"controllers": ["floatingippool", "nodednsrecordset"], "webhook": {"validateSpecs": True}}


@pytest.fixture(scope="module")
def own_values():
    printed = subprocess.check_output(
        [*KUBESHARD, "chart-values"], env=environment(controllers=SITES)
    )
    return json.loads(printed)


@pytest.mark.parametrize(
    "values",
    [{"controllers": POOLS["controllers"]}, POOLS | {"controllers": ["podgroup"]}],
    ids=["off by default", "no controller has one"],
)
def test_nothing_is_deployed_without_a_webhook(values):
    assert "webhook" not in json.dumps(render(**values)).lower()


def test_a_controller_with_webhooks_gets_them_with_no_redis(own_values):
    manifests = render(**own_values)
    assert "KUBESHARD_REDIS_URL" not in variables(manifests, "webhook")
    [crd], [service] = (
        named(manifests, "CustomResourceDefinition"),
        named(manifests, "Service", "webhook"),
    )
    called = crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]
    assert (called["namespace"], called["name"]) == ("ops", service["metadata"]["name"])
    assert called["port"] in [each["port"] for each in service["spec"]["ports"]]
    [role] = named(manifests, "ClusterRole", "webhook")
    assert [rule["resourceNames"] for rule in role["rules"]] == [
        ["ks-kubeshard-webhook.ops"],
        [crd["metadata"]["name"]],
    ]


def test_cert_manager_replaces_the_shared_secret(own_values):
    webhook = {"certManager": {"enabled": True}, "url": "https://[fd00::1]:8443"}
    manifests = render(**own_values, webhook=webhook)
    spec = named(manifests, "Certificate", "webhook")[0]["spec"]
    assert (spec["dnsNames"], spec["ipAddresses"]) == (
        ["ks-kubeshard-webhook.ops.svc"],
        ["fd00::1"],
    )
    assert named(manifests, "Issuer", spec["issuerRef"]["name"])
    assert spec["secretName"] in str(pod_of(manifests, "webhook")["volumes"])
    assert not named(manifests, "Secret", "webhook") + named(manifests, "Role", "webhook")


def test_a_fleet_needs_a_url():
    values = POOLS | {"fleet": {"secrets": ["eu"]}}
    assert "set webhook.url" in helm("template", "--kube-version=1.34.3", values=values).stderr


def test_the_charts_account_can_register_and_uninstalling_removes_it(cluster):
    with Rig(cluster) as rig:
        release, values = Release(rig, rig.namespace), POOLS | {"crds": {"install": False}}
        release.helm("install", values)
        try:
            child = release.start("webhook", KUBESHARD_WEBHOOK_PORT=str(reserved_port()))
            wait_for(lambda: http(child.port, "/readyz") == (200, "ok\n"), "readiness")
            release.helm("upgrade", values)  # which must leave what the webhook has written
            [validating] = [each for each in registered(cluster) if each.get("webhooks")]
            called = validating["webhooks"][0]["clientConfig"]
            assert (called["service"]["name"], bool(called["caBundle"])) == (
                "kubeshard-webhook",
                True,
            )
            assert release.get("secret", "kubeshard-webhook")["data"]
        finally:
            release.helm("uninstall")
        assert registered(cluster) == []
