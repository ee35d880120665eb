"""A controller whose passes write and fail in many ways, as each Widget's `padding` orders."""

import base64

from kubeshard import Controller, Resource, by_label
from tests.support.widget_controller import Widget, obey


class ConfigMap(Resource, api="v1"):
    pass


class Secret(Resource, api="v1"):
    pass


class Pod(Resource, api="v1"):
    pass


HIDDEN = "hunter2" * 3
HIDDEN_FORMS = (HIDDEN.encode(), base64.b64encode(HIDDEN.encode()))

widgets = Controller("widget", Widget, owns=[ConfigMap, Secret], watches={Pod: by_label("widget")})


@widgets.reconcile
def reconcile(widget, ctx):
    name, order = widget.metadata.name, widget.spec.padding
    if order == "keep a secret":
        ctx.apply(Secret, {"metadata": {"name": name}, "stringData": {"password": HIDDEN}})
    elif order == "quote a secret":
        int(HIDDEN)
    elif order == "create many":
        ctx.create(ConfigMap, [{"metadata": {"name": f"{name}-{n}"}} for n in range(20)])
    elif order == "count pods":
        ctx.patch_status(widget, count=len(ctx.related(Pod)))
    elif order == "wake":
        ctx.wake("widget", f"{widget.metadata.namespace}/sleeper")
    else:
        obey(widget, ctx)
