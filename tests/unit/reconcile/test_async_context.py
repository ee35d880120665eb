"""The async context keeps in step with the plain one, and refuses calls that are not awaited."""

import asyncio
import inspect

import pytest

from kubeshard import AsyncContext, Context, Controller, Fields, Resource, TerminalError, field
from kubeshard.errors import Fenced
from kubeshard.reconcile.async_context import AsyncClient, AsyncRateLimit, AsyncWatched
from kubeshard.reconcile.backend import RateLimit
from kubeshard.reconcile.client import Client
from kubeshard.reconcile.run import run_reconcile
from kubeshard.reconcile.watched import Watched
from kubeshard.testing import FakeContext


class Status(Fields):
    note: str = ""


class Kettle(Resource, api="async.test/v1"):
    status: Status = field(default_factory=Status)


kettles = Controller("kettle", Kettle)


@kettles.lifespan
async def connect():
    yield "real"


def run(function, **options):
    ctx = FakeContext("shop/a", controller=kettles, **options)
    asyncio.run(ctx.run(function, ctx.add(Kettle, {"metadata": {"name": "a"}})))
    return ctx


def calls_of(cls):
    def parameters(member):
        found = inspect.signature(member).parameters.values() if callable(member) else ()
        return [(each.name, each.kind, each.default) for each in found]

    return {name: parameters(each) for name, each in inspect.getmembers(cls) if name[0] != "_"}


@pytest.mark.parametrize(
    ("plain", "awaited"),
    [
        (Context, AsyncContext),
        (Client, AsyncClient),
        (Watched, AsyncWatched),
        (RateLimit, AsyncRateLimit),
    ],
)
def test_every_call_has_its_async_counterpart(plain, awaited):
    """If this fails, add a line for your call to reconcile/async_context.py."""
    counterparts = calls_of(awaited)
    counterparts.pop("key", None)  # `Context` sets it on the instance
    assert counterparts == calls_of(plain)


def test_a_fake_context_runs_an_async_function_with_a_supplied_lifespan():
    async def reconcile(kettle, ctx):
        async with ctx.outside():
            assert await ctx.patch_status(kettle, note=ctx.lifespan(connect)) is True
        ctx.again_after(5)

    ctx = run(reconcile, lifespans={connect: "fake"})
    assert (ctx.statuses, ctx.delay) == ([{"note": "fake"}], 5)
    with pytest.raises(TypeError, match=r"lifespans=\{connect"):
        run(reconcile)


async def forgets(kettle, ctx):
    ctx.patch_status(kettle, note="x")


async def forgets_and_refuses(kettle, ctx):
    ctx.patch_status(kettle, note="x")
    raise TerminalError("bad spec")


async def forgets_on_a_client(kettle, ctx):
    ctx.client().patch(Kettle, "shop/a", {})


async def forgets_and_never_returns(kettle, ctx):
    ctx.patch_status(kettle, note="x")
    await asyncio.Event().wait()


async def uses_the_call_as_a_result(kettle, ctx):
    ctx.one(Kettle).metadata  # noqa: B018


async def asks_whether_the_call_is_true(kettle, ctx):
    if ctx.is_first_installation():
        raise SystemExit("it has bought something")


async def leaves_it_running(kettle, ctx):
    task = asyncio.create_task(ctx.patch_status(kettle, note="x"))
    await asyncio.sleep(0)
    assert not task.done()


@pytest.mark.parametrize(
    "function",
    [
        forgets,
        forgets_and_refuses,
        forgets_on_a_client,
        forgets_and_never_returns,
        uses_the_call_as_a_result,
        asks_whether_the_call_is_true,
        leaves_it_running,
    ],
)
def test_a_call_that_is_not_awaited_is_an_error(function):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=rf"test_async_context.py:{line} was not awaited"):
        run(function)


def test_a_call_that_is_cancelled_on_purpose_is_no_error():
    async def reconcile(kettle, ctx):
        task = asyncio.create_task(ctx.patch_status(kettle, note="x"))
        task.cancel()
        await asyncio.wait([task])

    assert run(reconcile).statuses == []


def test_an_error_keeps_its_meaning_in_a_task_group():
    async def refuse():
        raise TerminalError("bad spec")

    async def reconcile(kettle, ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(refuse())

    with pytest.raises(TerminalError):
        run(reconcile)


def test_a_context_is_refused_once_its_function_has_ended():
    kept = []

    async def reconcile(kettle, ctx):
        kept.append(ctx)

    run(reconcile)
    with pytest.raises(Fenced, match="had ended"):
        asyncio.run(kept[0].now())


def test_a_plain_decorator_around_an_async_function_is_an_error():
    class Urn(Resource, api="async.test/v1"):
        pass

    wrapped = Controller("wrapped", Urn)
    wrapped.reconcile_key(lambda key, ctx: forgets(key, ctx))
    with pytest.raises(TypeError, match="returned the coroutine forgets"):
        run_reconcile(FakeContext(controller=wrapped)._pass)
