"""A controller whose key function and view go wrong as each Widget's spec tells them to."""

import sys
import threading
import time
from pathlib import Path

from kubeshard import Controller, Fields, Resource, field


def go_wrong(how):
    if how == "exit":
        sys.exit(3)
    if how == "block":
        threading.Event().wait()
    if how == "dawdle":
        time.sleep(2.5)
    while how == "spin":
        pass


class Spec(Fields):
    value: int = 0
    in_key: str = ""
    in_view: str = ""
    blocked_by: str = ""
    ballast: str = ""
    group: str = ""

    def __post_init__(self):
        go_wrong(self.in_view)


class Status(Fields):
    value: int | None = None


class Widget(Resource, api="test.kubeshard.dev/v1"):
    spec: Spec
    status: Status = field(default_factory=Status)


def key_of(widget):
    go_wrong(widget.spec.in_key)
    return widget.spec.group or widget.metadata.full_name


widgets = Controller("fragile", Widget, key=key_of)


@widgets.reconcile_key
def copy_value(key, ctx):
    if not (own := ctx.related(Widget)):
        ctx.log.info("gone")
    for widget in own:
        ctx.log.info("pass")
        while widget.spec.blocked_by and Path(widget.spec.blocked_by).exists():
            time.sleep(0.05)
        ctx.patch_status(widget, value=widget.spec.value)
