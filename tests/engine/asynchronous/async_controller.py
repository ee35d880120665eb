"""An `async` controller that does what each Widget's spec tells it to."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from kubeshard import AsyncContext, Controller, Fields, FullMetadata, Permit, Resource, field


class Spec(Fields):
    value: int = 0
    do: str = ""
    gate: str = ""


class Status(Fields):
    value: int | None = None
    note: str = ""


class Widget(Resource, api="test.kubeshard.dev/v1"):
    metadata: FullMetadata
    spec: Spec
    status: Status = field(default_factory=Status)


class ConfigMap(Resource, api="v1"):
    data: dict[str, str] = field(default_factory=dict)


@dataclass
class Sdk:
    name: str


widgets = Controller(
    "async",
    Widget,
    owns=[ConfigMap],
    asks=[ConfigMap],
    permits=[Permit(ConfigMap, "list watch")],
    finalizer="test.kubeshard.dev/async",
    timeout=8,
)
meeting = asyncio.Barrier(5)


@widgets.lifespan
def plain() -> Iterator[Sdk]:
    yield Sdk("real")
    print('{"event": "plain lifespan closed"}', file=sys.stderr)


@widgets.lifespan
async def connect() -> AsyncIterator[asyncio.AbstractEventLoop]:
    async with asyncio.TaskGroup():  # it has to be left in the task that entered it
        yield asyncio.get_running_loop()
    print('{"event": "async lifespan closed"}', file=sys.stderr)


@widgets.reconcile
async def obey(widget: Widget, ctx: AsyncContext) -> None:
    assert ctx.lifespan(connect) is asyncio.get_running_loop()
    name, note = widget.metadata.name, ctx.lifespan(plain).name
    match widget.spec.do:
        case "own":
            manifests = [{"metadata": {"name": f"{name}-{n}"}} for n in range(3)]
            if not await ctx.related(ConfigMap):
                await asyncio.gather(*(ctx.create(ConfigMap, each) for each in manifests))
            namespace = widget.metadata.namespace
            watched = await ctx.watch(ConfigMap, namespaces=namespace).all()
            listed = [each async for each in ctx.client().list(ConfigMap, namespace=namespace)]
            note = f"{len(watched)} {len(listed)} {await ctx.limit('sdk', {1: 1000}).take():.0f}"
        case "meet" if widget.status.value is None:
            async with ctx.outside():
                await meeting.wait()
        case "hang" if Path(widget.spec.gate).exists():
            Path(widget.spec.gate).unlink()
            try:
                await asyncio.Event().wait()  # for ever
            finally:
                ctx.log.info("cleaned up")
        case "forget":
            ctx.patch_status(widget, note="lost")  # type: ignore[unused-coroutine]
            return
        case "block":
            while Path(widget.spec.gate).exists():
                time.sleep(0.05)
        case "exit":
            await asyncio.create_task(leave())
    await ctx.patch_status(widget, value=widget.spec.value, note=note)


async def leave() -> None:
    sys.exit("told to exit")


@widgets.finalize
async def clean_up(widget: Widget, ctx: AsyncContext) -> None:
    await ctx.delete(await ctx.related(ConfigMap))
