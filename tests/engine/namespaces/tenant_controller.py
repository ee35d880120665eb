"""A controller that reads and writes in every way that `--namespaces` has to cover."""

from kubeshard import ApiError, Controller, Fields, Permit, Resource


class Spec(Fields):
    peek: str = ""


class Status(Fields):
    members: tuple[str, ...] = ()
    chosen: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec
    status: Status


class Link(Fields):
    widget: str = ""


class Member(Resource, api="v1", kind="ConfigMap"):
    data: Link


class Chosen(Resource, api="v1", kind="ConfigMap"):
    pass


class Secret(Resource, api="v1"):
    pass


class Node(Resource, api="v1"):
    pass


tenant = Controller(
    "tenant",
    Widget,
    watches={Member: lambda member: member.data.widget or None},
    owns=[Secret],
    asks=[Chosen],
    permits=[Permit(Chosen, "get list")],
)


@tenant.reconcile_key
def reconcile(key, ctx):
    if (widget := ctx.one(Widget)) is None:
        ctx.log.info(f"cleaning up after {key.name}")
        return
    if not ctx.related(Secret):
        ctx.log.info(f"creating for {key.name}")
        ctx.create(Secret, {"metadata": {"name": widget.metadata.name}})
    listed = (each["metadata"] for each in ctx.client().list(Chosen, "chosen"))
    ctx.patch_status(
        widget,
        members=sorted(each.metadata.full_name for each in ctx.related(Member)),
        chosen=sorted(ctx.watch(Chosen, "chosen").names()),
        listed=sorted(f"{each['namespace']}/{each['name']}" for each in listed),
        refused=list(refused(ctx, widget.spec.peek)) if widget.spec.peek else [],
    )


def refused(ctx, other):
    for name, call in {
        "fetch": lambda: ctx.fetch(Chosen, f"{other}/c"),
        "watch": lambda: ctx.watch(Chosen, namespaces=other).all(),
        "watch by name": lambda: ctx.watch(Chosen, names=f"{other}/c").all(),
        "get": lambda: ctx.watch(Chosen, "chosen").get(f"{other}/c"),
        "list": lambda: list(ctx.client().list(Chosen, namespace=other)),
        "create": lambda: ctx.client().create(
            Secret, {"metadata": {"name": "s", "namespace": other}}
        ),
        "node": lambda: ctx.fetch(Node, "n"),
    }.items():
        try:
            call()
        except ApiError as error:
            if "out of reach" in str(error):
                yield name
