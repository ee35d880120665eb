"""The roles that `--namespaces` needs."""

import pytest

from kubeshard import Controller, Permit, Resource, SetupError, by_label, by_namespace
from kubeshard.api.confinement import is_served
from kubeshard.manifests.rbac import rbac_manifests
from kubeshard.runtime.confining import confine
from kubeshard.runtime.loading import load_controllers


class Pod(Resource, api="v1"):
    pass


class Namespace(Resource, api="v1"):
    pass


class Region(Resource, api="example.com/v1", namespaced=False):
    pass


def granted(controller):
    """The resources of each namespace's Roles, and under "" those of the ClusterRoles."""
    found = {}
    for role in rbac_manifests([controller], ["b", "a"]):
        resources = found.setdefault(role["metadata"].get("namespace", ""), set())
        resources.update(name for rule in role["rules"] for name in rule["resources"])
    return found


def test_only_what_is_declared_reaches_beyond_the_namespaces():
    permits = [
        Permit("nodes", "get"),
        Permit(Region, "get"),
        Permit("secrets", "get", namespace="billing"),
    ]
    usual = {"pods", "events", "leases"}
    assert granted(Controller("a", Pod, permits=permits)) == {
        "": {"nodes", "regions"},
        "a": usual,
        "b": usual,
        "billing": {"secrets"},
    }


def test_the_events_and_the_roll_call_of_a_cluster_scoped_kind_are_in_default():
    assert granted(Controller("a", Region))["default"] == {"events", "leases"}


@pytest.mark.parametrize("name", ["replication", "floatingippool", "nodednsrecordset"])
def test_a_controller_that_works_on_whole_clusters_is_refused(name):
    with pytest.raises(SetupError, match="works on whole clusters"):
        confine(load_controllers([name]), ["a"])


@pytest.mark.parametrize("names", [["team-*"], ["a/b"], ["A"], [f"n{i}" for i in range(101)]])
def test_a_bad_list_is_refused(names):
    with pytest.raises(SetupError, match="--namespaces"):
        confine([Controller("a", Pod)], names)


@pytest.mark.parametrize(
    ("kind", "options", "left_out"),
    [
        (Pod, {}, ["ab/x"]),
        (Namespace, {}, ["ab"]),
        (Region, {"watches": {Pod: by_namespace()}}, ["ab"]),
        (Region, {"watches": {Pod: by_label("region")}}, ["ab/x"]),
        (Region, {"owns": [Pod]}, []),
    ],
)
def test_a_key_that_is_named_after_another_namespace_is_not_served(kind, options, left_out):
    confine([controller := Controller("a", kind, **options)], ["a"])
    assert [key for key in ("a", "a/x", "ab", "ab/x") if not is_served(controller, key)] == left_out
