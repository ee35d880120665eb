"""The context of an `async` function.

It has no logic of its own. Each call that can block is the call of `Context`, run on a thread and
awaited. The signatures are taken from there too.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from functools import cache, partial, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from kubeshard.api.manifest import Given
from kubeshard.api.resource import Resource
from kubeshard.api.selector import LabelSelector
from kubeshard.key import Key
from kubeshard.reconcile.awaited_calls import AwaitedCalls
from kubeshard.reconcile.backend import RateLimit
from kubeshard.reconcile.client import Client
from kubeshard.reconcile.context import Context
from kubeshard.reconcile.watched import Watched

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Resource)

_ITEMS_AT_ONCE = 500


class _Counterpart:
    def __init__(self, calls: AwaitedCalls, blocking: Callable[[], Any]) -> None:
        self._calls = calls
        self._blocking = blocking
        """Returns the object whose methods this one awaits."""


def _awaited(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    name = method.__name__  # it is looked up anew, since `FakeContext` overrides methods

    @wraps(method)
    def call(self: _Counterpart, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return self._calls.make(name, lambda: getattr(self._blocking(), name)(*args, **kwargs))

    return call


def _iterated(
    method: Callable[Concatenate[Any, P], Iterator[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @wraps(method)
    async def call(self: _Counterpart, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = await self._calls.run(lambda: method(self._blocking(), *args, **kwargs))
        while batch := await self._calls.run(lambda: list(islice(items, _ITEMS_AT_ONCE))):
            for item in batch:
                yield item

    return call


def _immediate(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """For a call that never waits for the network."""

    @wraps(method)
    def call(self: _Counterpart, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = getattr(self._blocking(), method.__name__)(*args, **kwargs)
        return result

    return call


class AsyncClient(_Counterpart):
    find = _awaited(Client.find)
    get = _awaited(Client.get)
    has_any = _awaited(Client.has_any)
    list = _iterated(Client.list)
    create = _awaited(Client.create)
    replace = _awaited(Client.replace)
    patch = _awaited(Client.patch)
    delete = _awaited(Client.delete)


class AsyncRateLimit(_Counterpart):
    take = _awaited(RateLimit.take)
    pause = _awaited(RateLimit.pause)


class AsyncWatched(_Counterpart, Generic[R]):
    _blocking: Callable[[], Watched[R]]

    names = _awaited(Watched.names)
    count = _awaited(Watched.count)
    trouble = _awaited(Watched.trouble)

    # `_awaited` would lose the type of the objects.

    def all(self) -> Coroutine[Any, Any, list[R]]:
        return self._calls.make("all", lambda: self._blocking().all())

    def get(self, full_name: str) -> Coroutine[Any, Any, R | None]:
        return self._calls.make("get", lambda: self._blocking().get(full_name))


class CommonCalls(_Counterpart):
    """The calls that an `async` pass and a daemon both have."""

    _blocking: Callable[[], Context]

    log_about = _awaited(Context.log_about)
    related = _awaited(Context.related)
    one = _awaited(Context.one)
    count = _awaited(Context.count)
    fetch = _awaited(Context.fetch)
    secret_data = _awaited(Context.secret_data)
    patch_status = _awaited(Context.patch_status)
    patch = _awaited(Context.patch)
    recall = _awaited(Context.recall)
    recall_all = _awaited(Context.recall_all)
    wake = _awaited(Context.wake)
    now = _awaited(Context.now)
    is_first_installation = _awaited(Context.is_first_installation)

    api_client = _immediate(Context.api_client)
    event = _immediate(Context.event)
    lifespan = _immediate(Context.lifespan)

    def client(self, cluster: str | None = None) -> AsyncClient:
        return AsyncClient(self._calls, lambda: self._blocking().client(cluster))

    def limit(self, name: str, per: Mapping[float, int]) -> AsyncRateLimit:
        limit = self._blocking().limit(name, per)
        return AsyncRateLimit(self._calls, lambda: limit)

    @asynccontextmanager
    async def outside(self) -> AsyncIterator[None]:
        """Use `async with ctx.outside():` around a call to a service other than Kubernetes."""
        with ExitStack() as stack:
            await self._calls.run(lambda: stack.enter_context(self._blocking().outside()))
            yield

    @property
    def key(self) -> Key:
        return self._blocking().key

    @property
    def log(self) -> "FilteringBoundLogger":
        return self._blocking().log

    @property
    def clusters(self) -> list[str]:
        return self._blocking().clusters


class AsyncContext(CommonCalls):
    """`Context` for an `async` function: each call that can block is awaited."""

    add_finalizer = _awaited(Context.add_finalizer)
    remove_finalizer = _awaited(Context.remove_finalizer)
    create = _awaited(Context.create)
    prune = _awaited(Context.prune)
    delete = _awaited(Context.delete)
    put = _awaited(Context.put)

    again_after = _immediate(Context.again_after)
    owner_sources = _immediate(Context.owner_sources)

    @overload
    def apply(self, resource: type[R], manifest: Given) -> Coroutine[Any, Any, R | None]: ...

    @overload
    def apply(
        self, resource: type[R], manifest: Iterable[Given]
    ) -> Coroutine[Any, Any, list[R | None]]: ...

    def apply(self, resource: type[R], manifest: Any) -> Any:
        return self._calls.make("apply", lambda: self._blocking().apply(resource, manifest))

    def watch(
        self,
        resource: type[R],
        selector: str | LabelSelector | None = "",
        *,
        namespaces: str | Iterable[str] | None = None,
        names: str | Iterable[str] | None = None,
        api: str = "",
        kind: str = "",
        wakes: tuple[str, str] | None = None,
    ) -> AsyncWatched[R]:
        """Like `Context.watch`. That may ask Redis, so it is put off until the first read."""
        choose = partial(self._blocking().watch, namespaces=namespaces, names=names, wakes=wakes)
        return AsyncWatched(
            self._calls, cache(lambda: choose(resource, selector, api=api, kind=kind))
        )

    @property
    def after_stray(self) -> bool:
        return self._blocking().after_stray

    @property
    def time_limit(self) -> float:
        return self._blocking().time_limit

    @property
    def time_left(self) -> float:
        return self._blocking().time_left
