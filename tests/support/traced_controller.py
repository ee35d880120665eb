"""Controllers that make spans of their own: a plain one and an `async` one."""

from opentelemetry import trace

from kubeshard import Controller, Fields, Resource, field
from tests.support import history_controller
from tests.support.history_controller import HIDDEN, ConfigMap, Pod, Secret
from tests.support.widget_controller import Widget

tracer = trace.get_tracer("author")


class GroupStatus(Fields):
    phase: str = ""


class PodGroup(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    status: GroupStatus = field(default_factory=GroupStatus)


plain = Controller("widget", Widget, owns=[ConfigMap, Secret], asks=[Pod])
awaiting = Controller("group", PodGroup)


@plain.reconcile
def reconcile(widget, ctx):
    # As an instrumented HTTP client would record it.
    url = f"https://me:{HIDDEN}@example.com/{HIDDEN}?token={HIDDEN}"
    with tracer.start_as_current_span("own", attributes={"url.full": url, "url.query": HIDDEN}):
        if widget.spec.padding == "watch pods":
            pods = ctx.watch(Pod, namespaces=widget.metadata.namespace)
            ctx.patch_status(widget, count=pods.count())
        elif widget.spec.padding == "send a secret":
            ctx.client().has_any(ConfigMap, widget.metadata.namespace, f"token={HIDDEN}")
            ctx.apply(ConfigMap, {"metadata": {"name": "bad", "labels": {"a": f"{HIDDEN}!"}}})
        else:
            history_controller.reconcile(widget, ctx)


@awaiting.reconcile
async def mark(group, ctx):
    with tracer.start_as_current_span("own"):
        ctx.log.info("marking")
        await ctx.patch_status(group, phase="Pending")
