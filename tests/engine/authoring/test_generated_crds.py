"""The real API server accepts a generated CRD, and enforces what its view declares."""

from pathlib import Path

import pytest

from kubeshard import ApiError
from kubeshard_cli.sandbox.waiting import wait_for

pytestmark = pytest.mark.usefixtures("database_crd")


@pytest.fixture
def create(cluster, ns):
    """Creates a Database, and returns its path."""

    def create(name="db", **spec):
        head = {"apiVersion": "authoring.example.com/v1", "kind": "Database"}
        path = f"/apis/authoring.example.com/v1/namespaces/{ns.name}/databases"
        body = {"metadata": {"name": name}, "spec": {"engine": "pg"} | spec}
        cluster.call("POST", path, head | body)
        return f"{path}/{name}"

    return create


@pytest.mark.parametrize(
    ("first", "change", "message"),
    [
        ({}, {"engine": "my"}, "spec.engine.*is immutable"),
        ({}, {"storage": {"encrypted": True}}, "spec.storage.encrypted.*is immutable"),
        ({"storage": {"encrypted": True}}, {"storage": None}, "encrypted.*is immutable"),
        ({}, {"source": {"namespace": "a"}}, "spec.source.namespace.*added or removed"),
        ({"source": {"namespace": "a"}}, {"source": {"namespace": None}}, "added or removed"),
        ({"source": {"namespace": "a"}}, {"source": None}, "added or removed"),
        ({"source": {}}, {"source": {"a.b/c-d": "x"}}, "a.b/c-d.*added or removed"),
        ({}, {"users": [{"name": "a"}]}, "spec.users.*is immutable"),
        ({"options": {"a": {"b": 1}}}, {"options": {"a": {"b": 2}}}, "options.*is immutable"),
        ({}, {"storage": {"size": "1000Mi"}}, "cannot shrink"),
        ({}, {"limits": {"cpu": "lots"}}, "spec.limits.cpu"),
        ({}, {"pool": {"most": -1}}, "least is above most"),
    ],
)
def test_a_forbidden_change_is_refused(cluster, create, first, change, message):
    path = create(**first)
    with pytest.raises(ApiError, match=message):
        cluster.call("PATCH", path, {"spec": change})


def test_other_changes_pass_and_so_does_writing_out_a_default(cluster, create):
    change = {"storage": {"size": 2**31, "encrypted": False}, "source": {"note": "a"}, "users": []}
    assert cluster.call("PATCH", create(), {"spec": change})["metadata"]["generation"] == 2


def test_a_rule_of_the_class_sees_the_whole_object(create):
    with pytest.raises(ApiError, match="the name is too long"):
        create("a" * 11)


def test_an_immutable_status_field_is_written_once(cluster, create):
    path = f"{create()}/status"
    cluster.call("PATCH", path, {"status": {"id": "a"}})
    for value in ("b", None):
        with pytest.raises(ApiError, match=r"status\.id.*is immutable"):
            cluster.call("PATCH", path, {"status": {"id": value}})


def test_kubectl_finds_shows_and_scales_it(cluster, ns, create):
    path = create()
    conditions = [{"type": "Other", "status": "False"}, {"type": "Ready", "status": "True"}]
    status = {"replicas": 1, "selector": "app=db", "conditions": conditions}
    cluster.call("PATCH", f"{path}/status", {"status": status})
    header, row = cluster.kubectl("get", "adb", "-n", ns.name, "-o", "wide").splitlines()
    assert header.split() == ["NAME", "ENGINE", "SIZE", "READY", "AGE"]
    assert row.split()[:4] == ["db", "pg", "1Gi", "True"]
    assert cluster.kubectl("get", "stores", "-n", ns.name).split()[:3] == ["NAME", "SIZE", "READY"]

    scaled = cluster.call("PATCH", f"{path}/scale", {"spec": {"replicas": 3}})
    assert scaled["status"] == {"replicas": 1, "selector": "app=db"}
    assert cluster.call("GET", path)["spec"]["replicas"] == 3


def test_quantities_pass_through_the_cache_and_every_write(cluster, kubeshard, create):
    path = create(storage={"size": "1024Mi"}, limits={"extra": 0})
    kubeshard.run(Path(__file__).with_name("database.py"))
    wait_for(lambda: cluster.call("GET", path).get("status") == {"total": "2Gi"}, "the total")
