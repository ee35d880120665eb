"""A controller that does what each Widget's spec tells it to, and logs each pass."""

import ctypes
import time
from pathlib import Path

from kubeshard import Controller, Fields, Resource, TerminalError, field


class Spec(Fields):
    value: int = 0
    count_to: int = 0
    blocked_by: str = ""
    fails_while: str = ""
    crashes_while: str = ""
    holds_gil_for: int = 0
    refusal: str = ""
    padding: str = ""
    again_after: float = 0
    message: str = ""


class Status(Fields):
    value: int | None = None
    count: int = 0


class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec
    status: Status = field(default_factory=Status)


widgets = Controller("widget", Widget)


@widgets.reconcile
def obey(widget, ctx):
    spec = widget.spec
    ctx.log.info("pass", value=spec.value, count=widget.status.count, at=time.time())
    while spec.blocked_by and Path(spec.blocked_by).exists():
        time.sleep(0.01)
    if spec.fails_while and Path(spec.fails_while).exists():
        raise RuntimeError("<b>told</b> to fail")
    if spec.crashes_while and Path(spec.crashes_while).exists():
        ctypes.string_at(0)
    if spec.holds_gil_for:
        ctypes.PyDLL(None).sleep(spec.holds_gil_for)
    if spec.refusal:
        raise TerminalError(spec.refusal)
    if spec.again_after:
        ctx.again_after(spec.again_after)
    if spec.message:
        ctx.event(widget, "Told", spec.message)
    if widget.status.count < spec.count_to:
        ctx.patch_status(widget, count=widget.status.count + 1)
    ctx.patch_status(widget, value=spec.value)
