"""With `--validate-specs`, the bundled kinds refuse what their reconciles would complain of."""

import re
import subprocess
import sys

from kubeshard_cli.children import environment
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.engine.webhooks.rig import Rig, refusal
from tests.support.objects import KINDS

CONTROLLERS = "kubecluster,floatingippool,nodednsrecordset"
SETTINGS = {"dns_zones": "*=example.com", "slurm_init_image": "none"}

_POOL = {"provider": "digitalocean", "ips": ["192.0.2.1"]}
_RECORD = {"zone": "example.com", "recordName": "a"}
_HEAD = {"template": {"spec": {"containers": [{"name": "kubenode", "image": "none"}]}}}
_CLUSTER = {"clusterType": "slurm", "clusterReplicaSpec": {"Controller": _HEAD}}
GOOD = {
    "floatingippools": _POOL,
    "nodednsrecordsets": {"dnsRecordSet": _RECORD},
    "kubeclusters": _CLUSTER,
}
BAD = {
    "address": ("floatingippools", _POOL | {"ips": ["192.0.2"]}),
    "provider": ("floatingippools", _POOL | {"provider": "digitalocaen"}),
    "selector": ("nodednsrecordsets", {"dnsRecordSet": _RECORD, "match": {"nodeLabel": "a=("}}),
    "zone": ("nodednsrecordsets", {"dnsRecordSet": _RECORD | {"zone": "example.org"}}),
    "container": ("kubeclusters", _CLUSTER | {"mainContainer": "other"}),
}


def test_the_refusal_is_what_the_reconcile_reports(cluster, ns):
    def create(name, plural, spec, query=""):
        api, kind = KINDS[plural]
        body = {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return refusal(cluster, "POST", ns.path(plural) + query, body)

    def reported(name, plural):
        if plural != "kubeclusters":
            error = cluster.call("GET", f"{ns.path(plural)}/{name}").get("status", {}).get("error")
            return error and ("BadRequest", error)
        events = cluster.call("GET", ns.path("events"))["items"]
        return next(((each["reason"], each["message"]) for each in events), None)

    with Rig(cluster) as rig:
        # A bad spec causes no call to the provider, and nothing listens at this address.
        rig.variables |= {
            "DIGITALOCEAN_ACCESS_TOKEN": "unused",
            "DIGITALOCEAN_API_URL": f"http://127.0.0.1:{reserved_port()}/",
        }
        assert [create(name, *BAD[name]) for name in BAD] == [None] * len(BAD)
        webhook = rig.replica(
            CONTROLLERS, validate_specs=True, kubeconfig=cluster.kubeconfig, **SETTINGS
        )
        rig.start_all(CONTROLLERS, **SETTINGS)
        for name, (plural, spec) in BAD.items():
            reason, message = wait_for(lambda n=name, p=plural: reported(n, p), "the reconcile")
            error = wait_for(lambda p=plural, s=spec: create("a", p, s, "?dryRun=All"), "a refusal")
            assert (error.reason, f"denied the request: {message}" in str(error)) == (reason, True)
        for plural, spec in GOOD.items():
            assert create("good", plural, spec, "?dryRun=All") is None
        rig.stop(webhook)  # the controllers must still be able to write their annotations
        for name, (plural, _) in BAD.items():
            cluster.call("PATCH", ns.path(plural, name), {"metadata": {"annotations": {"a": "b"}}})


def test_they_are_off_by_default_and_a_worker_imports_nothing_of_webhooks():
    program = (
        "import sys, kubeshard_cli.main, kubeshard_producer.producer, kubeshard_workers.worker\n"
        "from kubeshard.runtime.loading import load_controllers\n"
        f"assert not any(each.webhooks for each in load_controllers({CONTROLLERS.split(',')}))\n"
        "print(*sys.modules)"
    )
    imported = subprocess.check_output(
        [sys.executable, "-c", program], env=environment(), text=True
    )
    assert not re.findall(r"kubeshard\S*(?:webhook|admission)|aiohttp|cryptography\.x509", imported)
