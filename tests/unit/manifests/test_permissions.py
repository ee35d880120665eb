"""The permissions that follow from what a controller declares."""

import json

import pytest

from kubeshard import (
    Controller,
    Fields,
    Permit,
    Resource,
    SetupError,
)
from kubeshard.manifests.permissions import rules_of


def test_a_role_takes_its_plural_and_status_from_the_crd_file(tmp_path):
    class Octopus(Resource, api="example.com/v1"):
        status: Fields | None = None

    spec = {"group": "example.com", "names": {"kind": "Octopus"}, "versions": [{"name": "v1"}]}
    crd = {"kind": "CustomResourceDefinition", "metadata": {"name": "octopodes.example.com"}}
    (tmp_path / "crd.yaml").write_text(json.dumps(crd | {"spec": spec}))
    permits = [Permit("secrets", "get", names="one")]
    rules = rules_of([Controller("a", Octopus, crds=tmp_path / "crd.yaml", permits=permits)])
    granted = {(r.resource, r.names): verbs for r, verbs in rules.items() if r.role == "worker"}
    assert granted["octopodes", ()] == ["get", "patch"]
    assert granted["secrets", ("one",)] == ["get"]
    with pytest.raises(SetupError, match="`permits` takes a list"):
        Controller("a", Octopus, permits=permits[0])
