"""CRDs that are generated from a view."""

from pathlib import Path
from typing import Annotated, Any

import pytest
import yaml

from kubeshard import Controller, Fields, Quantity, Resource, SetupError, column, immutable, scale
from kubeshard.manifests.crd import crd_for, crd_text
from tests.engine.authoring.database import Database


class Part(Fields):
    size: int | str = 0


def test_a_type_that_no_crd_can_describe_is_named():
    class Odd(Resource, api="example.com/v1"):
        spec: Part | str

    with pytest.raises(SetupError, match=r"the type of Odd\.spec"):
        crd_for(Odd)


def version_with(**parts):
    """The CRD's version for a view whose `spec` and `status` have these fields."""
    fields = {
        name: type(Fields)(name, (Fields,), {"__annotations__": each})
        for name, each in parts.items()
    }
    view = type(Resource)("Odd", (Resource,), {"__annotations__": fields}, api="example.com/v1")
    return crd_for(view)["spec"]["versions"][0]


def test_a_docstring_under_a_field_describes_it():
    root = crd_for(Database)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert root["description"] == "A database."
    engine = root["properties"]["spec"]["properties"]["engine"]
    assert engine["description"] == "Which program\nit runs."


def test_without_chosen_columns_the_first_four_plain_status_fields_are_shown():
    status = {"size": Quantity, "ratio": float, "a": str, "b": int, "c": bool, "d": str, "e": str}
    columns = version_with(status=status)["additionalPrinterColumns"]
    assert [each["name"] for each in columns] == ["a", "b", "c", "d", "Age"]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (list[Annotated[str, immutable()]], r"mark Odd\.spec\.x as a whole"),
        (dict[str, Annotated[str, column("X")]], "cannot be a column"),
        (Annotated[str, immutable] | None, "`immutable` without its parentheses"),
        (Annotated[Any, immutable()], "give it a type"),
        (Annotated[int, scale()], "one int of its status"),
    ],
)
def test_a_mark_that_cannot_work_is_refused(declared, message):
    with pytest.raises(SetupError, match=message):
        version_with(spec={"x": declared})


def test_replicas_that_default_to_zero_are_stored_so_that_the_scale_can_be_read():
    class Size(Fields):
        replicas: Annotated[int, scale()] = 0

    class Pool(Resource, api="example.com/v1"):
        spec: Size
        status: Size

    root = crd_for(Pool)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert root["properties"]["spec"]["properties"]["replicas"]["default"] == 0


def test_crds_takes_a_list_of_views_and_plain_paths(tmp_path):
    (tmp_path / "crd.yaml").write_text("kind: Written")
    controller = Controller("a", Database, crds=[Database, str(tmp_path / "crd.yaml")])
    kinds = [yaml.safe_load(crd_text(each))["kind"] for each in controller.crds]
    assert kinds == ["CustomResourceDefinition", "Written"]
    assert Controller("a", Database, crds="crd.yaml").crds == [Path("crd.yaml")]
