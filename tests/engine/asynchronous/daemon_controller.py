"""A daemon that does what its Widget's spec tells it to.

It holds a file lock while it runs. So the kernel says which daemons run, and refuses a second one.
"""

import asyncio
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from kubeshard import (
    AsyncContext,
    Controller,
    DaemonContext,
    Fields,
    FullMetadata,
    KubeshardError,
    Resource,
    field,
)


class Spec(Fields):
    value: int = 0
    do: str = ""
    gate: str = ""


class Status(Fields):
    value: int | None = None
    note: str = ""
    beats: int = 0
    reconciled: int | None = None


class Widget(Resource, api="test.kubeshard.dev/v1"):
    metadata: FullMetadata
    spec: Spec
    status: Status = field(default_factory=Status)


widgets = Controller("guard", Widget, selector="!retired")


@widgets.lifespan
def locks() -> Iterator[Path]:
    yield Path(os.environ["DAEMON_LOCKS"])


@widgets.reconcile
async def reconcile(widget: Widget, ctx: AsyncContext) -> None:
    if widget.spec.do == "beat":
        beats = widget.status.beats
        while (live := await ctx.fetch(Widget, ctx.key.name)) and live.status.beats == beats:
            await asyncio.sleep(0.05)  # so that the daemon writes during this pass
        await ctx.patch_status(widget, reconciled=widget.spec.value)
    while widget.spec.do == "hang the pass" and Path(widget.spec.gate).exists():
        await asyncio.sleep(0.05)


@widgets.daemon
async def guard(widget: Widget, ctx: DaemonContext) -> None:
    with (ctx.lifespan(locks) / widget.metadata.uid).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ctx.log.error("second daemon")
            raise
        ctx.log.info("daemon started")
        try:
            await obey(widget, ctx)
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await clean_up(widget, ctx)
            raise
        except StopAsyncIteration:
            pass


async def obey(widget: Widget, ctx: DaemonContext) -> None:
    match widget.spec.do:
        case "follow":
            while True:
                await ctx.patch_status(widget, value=widget.spec.value)
                widget = await ctx.changed(widget)
        case "flip":  # each write is given the first version of the object
            await ctx.patch_status(widget, note="down")
            await ctx.patch_status(widget, note=widget.status.note, value=0)
        case "beat":
            while True:
                await ctx.patch_status(widget, beats=ctx.latest(widget).status.beats + 1)
                await asyncio.sleep(0.2)
        case "say goodbye":
            await ctx.patch_status(widget, note="hello")
        case "fail":
            raise RuntimeError("told to fail")
        case "forget":
            ctx.patch_status(widget, note="lost")  # type: ignore[unused-coroutine]
        case "end":
            raise StopAsyncIteration


async def clean_up(widget: Widget, ctx: DaemonContext) -> None:
    if widget.spec.do == "say goodbye":
        await asyncio.sleep(0.3)  # the next one must wait for this
        try:
            await ctx.patch_status(widget, beats=ctx.latest(widget).status.beats + 1)
        except KubeshardError as refusal:
            ctx.log.info(f"goodbye refused: {refusal}")
