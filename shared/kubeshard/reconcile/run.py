"""Calls a controller's own functions for one pass."""

from typing import Any

from kubeshard.reconcile.context import Context
from kubeshard.reconcile.current_pass import Pass


def run_reconcile(current: Pass) -> None:
    controller, ctx = current.controller, Context(current)
    assert controller.function
    current.state.drop_if_object_was_replaced()
    if controller.runs_per_object:
        for obj in current.snapshot.related(controller.own_view):
            if controller.finalizer:
                _run_with_finalizer(current, obj, ctx)
            else:
                controller.function(obj, ctx)
    else:
        controller.function(ctx.key, ctx)
    if not current.schedule.is_set:
        current.state.drop_if_cleaned_up()


def _run_with_finalizer(current: Pass, obj: Any, ctx: Context) -> None:
    controller = current.controller
    assert controller.function
    if not obj.metadata.deletion_timestamp:
        ctx.add_finalizer(obj)
        controller.function(current.snapshot.latest(obj), ctx)
    elif controller.finalizer in obj.metadata.finalizers:
        if controller.finalize_function:
            controller.finalize_function(obj, ctx)
        if not current.schedule.is_set:
            ctx.remove_finalizer(obj)
