"""Each Widget chooses ConfigMaps with `ctx.watch`, and reads them."""

from typing import Any

from msgspec import field

from kubeshard import Context, Controller, Fields, Resource


class Spec(Fields):
    watch: dict[str, Any]


class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec


class ConfigMap(Resource, api="v1"):
    data: dict[str, str] = field(default_factory=dict)


widgets = Controller("chooser", Widget, asks=[ConfigMap])


@widgets.reconcile
def read(widget: Widget, ctx: Context) -> None:
    ctx.watch(ConfigMap, **widget.spec.watch).all()
