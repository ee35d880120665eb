"""A view that uses all that a generated CRD can express, and a controller that reads quantities."""

from typing import Annotated, Any

from msgspec import Meta

from kubeshard import (
    Condition,
    Context,
    Controller,
    Fields,
    Quantity,
    Resource,
    column,
    field,
    immutable,
    rule,
    scale,
)


class Storage(Fields):
    size: Annotated[
        Quantity,
        column("Size"),
        rule("quantity(string(self)).compareTo(quantity(string(oldSelf))) >= 0", "cannot shrink"),
    ] = Quantity.parse("1Gi")
    encrypted: Annotated[bool, immutable()] = False


class Source(Fields):
    namespace: Annotated[str | None, immutable()] = None
    note: str = ""
    odd: Annotated[str, Meta(pattern="^x+$"), immutable()] = field(name="a.b/c-d", default="")


class Pool(Fields):
    least: Annotated[int, Meta(ge=0)] = 0
    most: int = 5


class Spec(Fields):
    engine: Annotated[str, immutable(), column("Engine", wide=True)]
    """Which program
    it runs."""
    replicas: Annotated[int, scale()] = 1
    storage: Storage = field(default_factory=Storage)
    source: Source | None = None
    pool: Annotated[Pool, rule("self.least <= self.most", "least is\nabove most")] = field(
        default_factory=Pool
    )
    users: Annotated[list[dict[str, str]], immutable()] = field(default_factory=list)
    options: Annotated[dict[str, Any], immutable()] = field(default_factory=dict)
    limits: dict[str, Quantity] = field(default_factory=dict)


class Status(Fields):
    replicas: Annotated[int, scale()] = 0
    selector: Annotated[str, scale()] = ""
    id: Annotated[str, immutable()] = ""
    total: Quantity | None = None
    conditions: Annotated[tuple[Condition, ...], column("Ready")] = ()


class Database(
    Resource,
    api="authoring.example.com/v1",
    short_names=["adb"],
    categories=["stores"],
    rules=[rule("self.metadata.name.size() <= 10", "the name is too long")],
):
    """A database."""

    spec: Spec
    status: Status | None = None


class Resources(Fields):
    requests: dict[str, Quantity]


class ClaimSpec(Fields):
    resources: Resources


class PersistentVolumeClaim(Resource, api="v1"):
    spec: ClaimSpec


class Record(Fields):
    size: Quantity


databases = Controller(
    "database", Database, owns=[PersistentVolumeClaim], record=Record, crds=[Database]
)


@databases.reconcile
def reconcile(db: Database, ctx: Context) -> None:
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": db.spec.storage.size}},
    }
    name = db.metadata.name
    ctx.apply(PersistentVolumeClaim, {"metadata": {"name": name}, "spec": spec})
    ctx.create(PersistentVolumeClaim, {"metadata": {"name": f"{name}-log"}, "spec": spec})
    ctx.recall(Record)
    ctx.put(Record(size=db.spec.storage.size))
    sizes = [each.spec.resources.requests["storage"] for each in ctx.related(PersistentVolumeClaim)]
    ctx.patch_status(db, total=sum(sizes, db.spec.limits.get("extra", Quantity())))
