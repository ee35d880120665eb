"""What the chart renders for an installation that serves only some namespaces."""

from kubeshard.manifests.rbac import rbac_manifests
from kubeshard.runtime.loading import load_controllers
from tests.operations.test_chart import variables
from tests.support.chart import grants, helm, render


def test_it_has_the_printed_roles_and_nothing_cluster_wide():
    extra = {"apiGroups": ["example.com"], "resources": ["things"], "verbs": ["get"]}
    names, namespaces = ["podgroup", "kubecluster", "workloads"], ["a", "007"]
    manifests = render(
        controllers=names,
        namespaces=namespaces,
        settings={"slurm-init-image": "none"},
        valkey={"password": "given-by-the-user"},  # or a Job that generates one has a Role too
        crds={"install": False},
        rbac={"extraRules": [extra]},
    )
    printed = grants(rbac_manifests(load_controllers(names), namespaces))
    extras = {("worker", each, "example.com", "things", "get") for each in namespaces}
    assert grants(manifests) == printed | extras
    assert {each["metadata"].get("namespace") for each in manifests} == {"ops", *namespaces}
    for role in ("producer", "worker"):
        assert variables(manifests, role)["KUBESHARD_NAMESPACES"] == "a,007"


def test_a_controller_that_works_on_whole_clusters_is_refused():
    values = {"controllers": ["floatingippool"], "namespaces": ["a"]}
    result = helm("template", "ks", "--kube-version=1.34.3", values=values)
    assert "works on whole clusters" in result.stderr
