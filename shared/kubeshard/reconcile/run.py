"""Calls a controller's own functions for one pass."""

from collections.abc import Callable
from inspect import iscoroutine
from typing import Any

from kubeshard.api.confinement import is_served
from kubeshard.reconcile.context import Context
from kubeshard.reconcile.current_pass import Pass


def run_reconcile(current: Pass) -> None:
    controller, ctx = current.controller, Context(current)
    assert controller.function
    if not is_served(controller, ctx.key.name):
        return
    current.state.drop_if_object_was_replaced()
    if controller.runs_per_object:
        for obj in current.snapshot.related(controller.own_view):
            if controller.finalizer:
                _run_with_finalizer(current, obj, ctx)
            else:
                _call(current, controller.function, obj, ctx)
    else:
        _call(current, controller.function, ctx.key, ctx)
    if not current.schedule.is_set:
        current.state.drop_if_cleaned_up()


def _run_with_finalizer(current: Pass, obj: Any, ctx: Context) -> None:
    controller = current.controller
    assert controller.function
    if not obj.metadata.deletion_timestamp:
        ctx.add_finalizer(obj)
        _call(current, controller.function, current.snapshot.latest(obj), ctx)
    elif controller.finalizer in obj.metadata.finalizers:
        if controller.finalize_function:
            _call(current, controller.finalize_function, obj, ctx)
        if not current.schedule.is_set:
            ctx.remove_finalizer(obj)


def _call(
    current: Pass, function: Callable[[Any, Any], Any], subject: object, ctx: Context
) -> None:
    if function in current.controller.async_functions:
        assert current.dependencies.run_async
        current.dependencies.run_async(function, subject, ctx)
    elif (result := function(subject, ctx)) is not None and iscoroutine(result):
        result.close()
        raise TypeError(
            f"a plain function has returned the coroutine {result.__qualname__}, which would never "
            "run: make the registered function, and any decorator around it, `async def`"
        )
    current.finish()
