"""`kubeshard view` prints classes that pass the linters and read real objects."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubeshard import Controller, Quantity, SetupError
from kubeshard.kube.schema import KindSchema, unknown_fields
from kubeshard_cli.main import main
from kubeshard_cli.sandbox.waiting import wait_for
from kubeshard_cli.view.command import view_source

ROOT = Path(__file__).parents[3]
STRING = {"type": "string"}
ODD_NAMES = [
    "from",
    "str",
    "field",
    "a.b/c",
    "a-b",
    "a_b",
    "3d",
    "größe",
    "podIPs",
    "'); x = ('",
    "l",
]
ODD_SPEC = dict.fromkeys(ODD_NAMES, STRING | {"description": '"""\nraise SystemExit'}) | {
    "port": {"x-kubernetes-int-or-string": True},
    "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    "quoted": {"type": "object", "properties": {'a"b': STRING}},
    "zones": {
        "type": "object",
        "additionalProperties": {
            "type": "array",
            "items": {"type": "object", "properties": {"ip": STRING, "other": STRING}},
        },
    },
}


@pytest.fixture(scope="module", autouse=True)
def odd_crd(cluster, database_crd):
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": ODD_SPEC}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": "authoring.example.com",
        "scope": "Cluster",
        "names": {"kind": "Fields", "plural": "oddities"},
        "versions": [version],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    name = "oddities.authoring.example.com"
    cluster.install_crds(json.dumps(head | {"metadata": {"name": name}, "spec": spec}))
    wait_for(
        lambda: b"oddities" in cluster.cluster.get("/openapi/v3/apis/authoring.example.com/v1"),
        "its schema",
    )
    assert KindSchema(cluster.cluster, "authoring.example.com/v1", "Fields").root
    yield
    cluster.kubectl("delete", "crd", name)


@pytest.fixture
def generate(cluster, tmp_path):
    """Writes a view's module, and returns the view, which is its last class."""

    def generate(kind, *fields):
        file = tmp_path / f"view_{len(list(tmp_path.iterdir()))}.py"
        file.write_text(source := view_source(cluster.cluster, kind, fields) + "\n")
        view = runpy.run_path(str(file))[re.findall(r"^class (\w+)", source, re.MULTILINE)[-1]]
        paths = Controller("generated", view).own_view.paths
        assert list(unknown_fields(cluster.cluster, view.__api__, view.__kind__, paths)) == []
        return view

    return generate


def test_the_manual_shows_what_the_command_prints(cluster):
    page = (ROOT / "docs/developing.md").read_text()
    arguments = re.search(r"kubeshard (view .*) >", page)[1].split()
    printed = CliRunner().invoke(main, [*arguments, "--kubeconfig", str(cluster.kubeconfig)]).output
    assert printed == re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]


def test_a_whole_pod_is_read(cluster, ns, generate):
    container = {
        "name": "a",
        "image": "b",
        "resources": {"limits": {"cpu": "500m"}},
        "livenessProbe": {"tcpSocket": {"port": "web"}},
    }
    spec = {"containers": [container], "volumes": [{"name": "v", "emptyDir": {}}], "hostIPC": True}
    body = {"metadata": {"name": "p", "labels": {"a": "b"}}, "spec": spec}
    stored = cluster.call("POST", f"/api/v1/namespaces/{ns.name}/pods?dryRun=All", body)
    pod = generate("po", "metadata", "metadata.ownerReferences.uid", "spec").from_dict(stored)
    assert (pod.metadata.labels, pod.metadata.owner_references) == ({"a": "b"}, ())
    assert pod.spec.containers[0].resources.limits == {"cpu": Quantity.parse("0.5")}
    assert pod.spec.containers[0].liveness_probe.tcp_socket.port == "web"
    assert pod.spec.host_ipc
    assert pod.spec.security_context.run_as_user is None
    assert pod.spec.volumes[0].empty_dir is not None
    assert pod.spec.volumes[0].config_map is None


def test_odd_names_are_read_and_stay_text(generate):
    view = generate("oddities", *(f"spec.{name}" for name in ODD_NAMES), "spec.zones[*].ip")
    assert (view.__kind__, view.__plural__, view.__namespaced__) == ("Fields", "oddities", False)
    spec = {name: name for name in ODD_NAMES} | {"zones": {"a": [{"ip": "1", "other": "2"}]}}
    read = view.from_dict({"metadata": {"name": "a"}, "spec": spec}).spec
    assert [getattr(read, name) for name in read.__struct_fields__[:-1]] == ODD_NAMES
    assert (read.from_, read.pod_ips) == ("from", "podIPs")
    assert read.zones["a"][0].__struct_fields__ == ("ip",)


def test_the_output_passes_ruff_and_mypy(generate, tmp_path):
    generate("deploy", "metadata.labels", "spec", "status")
    generate("crd", "spec")  # its schema contains itself
    generate("oddities", "spec")
    generate("adb", "spec", "status")
    generate("secret")
    mypy = ["mypy", "--strict", "--follow-imports=silent", "--config-file", ROOT / "pyproject.toml"]
    for command in (
        ["ruff", "check", "--isolated", "--select=E,F,W,B,UP,SIM,RUF"],
        ["ruff", "format", "--isolated", "--diff"],
        mypy,
    ):
        arguments = [sys.executable, "-m", *command, *tmp_path.glob("*.py")]
        done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("kind", "field", "message"),
    [
        ("deploy", "status.ready_replicas", r"status.ready_replicas \(is it readyReplicas\?\)"),
        ("pod", "spec.containers.imag", r"spec.containers.imag \(is it image\?\)"),
        ("pod", "zzz", "Choose from apiVersion, kind, metadata, spec, status"),
        ("pod", "metadata.labels.app", "no fields inside metadata.labels"),
        ("secret", "data", "cannot declare data of a Secret"),
        ("secret", "metadata", "cannot declare metadata of a Secret"),
        ("oddities", 'spec.quoted.a"b', "ask for the part that contains it"),
    ],
)
def test_a_field_that_cannot_be_declared_is_explained(cluster, kind, field, message):
    with pytest.raises(SetupError, match=message):
        view_source(cluster.cluster, kind, [field])
