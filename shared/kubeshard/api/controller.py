"""A controller's declaration: what it watches, and the function that reconciles a key."""

import inspect
import math
import re
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar, get_type_hints
from weakref import WeakSet

from msgspec import Struct
from prometheus_client import Metric

from kubeshard.api.builtin_kinds import is_made_by_kubernetes
from kubeshard.api.mapping import KeyFunction, Mapping, by_function, by_name, by_owner, narrowed
from kubeshard.api.permit import Permit
from kubeshard.api.resource import Resource
from kubeshard.api.view import View
from kubeshard.errors import SetupError
from kubeshard.key import Key

R = TypeVar("R", bound=Resource)
C = TypeVar("C")
"""Stands for `Context`, which imports this module and so cannot be imported here."""
N = TypeVar("N", bound=Coroutine[Any, Any, None] | None)
"""What a plain or an `async` function returns."""
L = TypeVar("L", bound=Callable[[], Iterator[Any] | AsyncIterator[Any]])
H = TypeVar("H", bound=Callable[[Any, Any], object])
V = TypeVar("V", bound=Callable[[Any], Resource])
RecordMetrics = Callable[[dict[Key, Any]], Iterable[Metric]]
CrdSource = Path | str | type[Resource]

_LONGEST_TIMEOUT = 86400


class Controller(Generic[R]):
    """A controller's declaration. Creating one does no I/O.

    Args:
        name: Lower-case letters, digits and dashes; unique in the installation.
        resource: The kind whose status this controller writes.
        watches: Other kinds that it reads, each with the keys that an object belongs to.
        owns: Kinds that it creates. Each object wakes the `resource` that controls it.
        labels: Put on all that it creates, and only objects with them are watched as owned.
            Default: `app.kubernetes.io/managed-by` set to `name`, and what another program has
            made for the same owner is adopted.
        selector: A label selector for the objects of `resource` that it reconciles. Default: all.
        key: The keys of `resource`. Default: each object is its own.
        read_only: Set it if the controller never writes `resource`. Changes to undeclared fields
            then need not be cached. Default: no.
        shares: Views that producers keep for any controller, such as `owners.CACHE`.
        asks: The views that it passes to `ctx.watch`. Default: none.
        record: The struct that `ctx.put` stores for a key. Default: none.
        metrics: Makes Prometheus families of every key's record, in one producer. Default: none.
        resync: Seconds after which a key runs again with no change. Default: never.
        concurrency: The most passes at once, in all workers and clusters together. Default: no
            limit but those that each worker finds.
        timeout: Seconds after which a pass may write no more. Default: `--pass-timeout`.
        events: The source named on its Kubernetes Events, or False for none. Default: `name`.
        finalizer: Stays on each object until the function in `finalize` returns. Default: none.
        permits: What its passes need beyond the above, for `kubeshard rbac`. Default: nothing.
        check: Called at start with the clusters' names, or None if they may change, to raise
            `SetupError`. Default: none.
        crds: For `kubeshard crds`: the path of a YAML file, a view to generate a CRD from, or a
            list of those. Default: none.
    """

    def __init__(
        self,
        name: str,
        resource: type[R],
        *,
        watches: dict[type[Resource], Mapping | KeyFunction] | None = None,
        owns: Sequence[type[Resource]] = (),
        labels: dict[str, str] | None = None,
        selector: str = "",
        key: Mapping | KeyFunction | None = None,
        read_only: bool = False,
        shares: Sequence[View] = (),
        asks: Sequence[type[Resource]] = (),
        record: type[Struct] | None = None,
        metrics: RecordMetrics | None = None,
        resync: float | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        events: str | bool = True,
        finalizer: str | None = None,
        permits: Sequence[Permit] = (),
        check: Callable[[Collection[str] | None], None] | None = None,
        crds: CrdSource | Sequence[CrdSource] | None = None,
    ) -> None:
        if not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,62}", name):
            raise SetupError(
                f"{name!r} cannot name a controller: use lower-case letters, digits and dashes"
            )
        if resync is not None and not 0 < resync < math.inf:
            raise SetupError(f"controller {name}: resync must be a positive number of seconds")
        if concurrency is not None and not (type(concurrency) is int and concurrency > 0):
            raise SetupError(
                f"controller {name}: concurrency must be a whole number above 0, "
                f"not {concurrency!r}"
            )
        if timeout is not None and not (
            type(timeout) in (int, float) and 0 < timeout <= _LONGEST_TIMEOUT
        ):
            raise SetupError(
                f"controller {name}: timeout must be a number of seconds above 0 and up to "
                f"{_LONGEST_TIMEOUT:,}, not {timeout!r}"
            )
        for argument, given in {"owns": owns, "asks": asks, "permits": permits}.items():
            if isinstance(given, type | Permit):
                raise SetupError(f"controller {name}: `{argument}` takes a list, so add [ and ]")
        declared = [resource, *(watches or ()), *owns]
        if len(set(declared)) < len(declared):
            raise SetupError(f"controller {name} uses one view class twice: declare another one")
        if owns and (key or read_only):
            raise SetupError(
                f"controller {name} owns objects, so it can have neither `key` nor `read_only`. "
                "To reconcile only some objects, give it a `selector`."
            )
        metadata = get_type_hints(resource)["metadata"].__struct_fields__ if finalizer else ()
        if finalizer and not (
            "/" in finalizer and {"finalizers", "deletion_timestamp"} <= {*metadata}
        ):
            raise SetupError(
                f"controller {name}: a finalizer needs a name such as example.com/{name}, "
                f"and `metadata: FullMetadata` in {resource.__name__}"
            )
        self.name = name
        self.resource = resource
        self.selector = selector
        self.shares = shares
        self.asks = asks
        self.record = record
        self.metrics = metrics
        self.resync = resync
        self.concurrency = concurrency
        self.timeout = timeout
        self.component = name if events is True else events or ""
        self.finalizer = finalizer
        self.permits = permits
        self.check = check
        self.crds = _crd_sources(name, crds)
        self.has_key_per_object = key is None
        self.runs_per_object = False
        """True if the function was registered with `reconcile`, and not with `reconcile_key`."""
        self.own_view = View(
            name,
            resource,
            narrowed(_as_mapping(key or by_name()), selector, finalizer),
            written=not read_only,
            shared_types=[each for each in (*asks, record) if each],
        )
        self.views: dict[type[Resource], View] = {resource: self.own_view}
        for watched, mapping in (watches or {}).items():
            self.views[watched] = View(name, watched, _as_mapping(mapping))
        self.labels = labels or {"app.kubernetes.io/managed-by": name}
        for owned in owns:
            # Kubernetes' own controllers keep running, so what they make must never be pruned.
            kind, (api, owner_kind) = getattr(owned, "__kind__", ""), self.own_view.source[:2]
            adopts = not (labels or is_made_by_kubernetes(kind, api, owner_kind))
            to_owner = by_owner(resource, self.labels, adopts=adopts)
            self.views[owned] = View(name, owned, to_owner, owned=True)
        self.function: Callable[[Any, Any], Any] | None = None
        """The function that was registered with `reconcile` or `reconcile_key`."""
        self.finalize_function: Callable[[R, Any], Any] | None = None
        self.daemon_function: Callable[[R, Any], Coroutine[Any, Any, None]] | None = None
        self.async_functions: list[Callable[..., Any]] = []
        """Those of its functions that need the worker's event loop."""
        self.lifespans: dict[Callable[[], Any], Callable[[], Any]] = {}
        """For each registered generator, the one that runs. They differ only in a test."""
        self.webhooks: list[tuple[str, Callable[..., Any]]] = []
        """The functions for `kubeshard webhook`, each after the name of its decorator."""
        self.source_digest = b""
        """A digest of the file of `function`.

        A key paused for killing workers runs if it changes.
        """
        DECLARED.add(self)

    def reconcile(self, function: Callable[[R, C], N]) -> Callable[[R, C], N]:
        """Registers `function(obj, ctx)`, which is not called once the object is gone."""
        self._register(function)
        self.runs_per_object = True
        return function

    def finalize(self, function: Callable[[R, C], N]) -> Callable[[R, C], N]:
        """Registers `function(obj, ctx)`, which runs in place of `reconcile` on a terminating one.

        The finalizer is removed once it returns without having called `ctx.again_after`.
        """
        self._note_kind(function)
        if not self.finalizer:
            raise SetupError(f'give controller {self.name} a `finalizer="example.com/{self.name}"`')
        self.finalize_function = function
        return function

    def reconcile_key(self, function: Callable[[Key, C], N]) -> Callable[[Key, C], N]:
        """Registers `function(key, ctx)`, which is called whether or not the key has an object."""
        self._register(function)
        return function

    def daemon(
        self, function: Callable[[R, C], Coroutine[Any, Any, None]]
    ) -> Callable[[R, C], Coroutine[Any, Any, None]]:
        """Registers `async def function(obj, ctx)`, which one worker runs for each object.

        It is cancelled when the object goes, and started again if it raises.
        """
        if not inspect.iscoroutinefunction(function):
            raise SetupError(f"controller {self.name}: a daemon must be `async def`, with no yield")
        if self.daemon_function:
            raise SetupError(
                f"controller {self.name} has two daemons: start both from one, in a `TaskGroup`"
            )
        if not self.has_key_per_object:
            raise SetupError(f"controller {self.name} has a daemon, so it can have no `key`")
        self.daemon_function = function
        self.async_functions.append(function)
        self._make_reconcile_optional()
        return function

    def lifespan(self, function: L) -> L:
        """Registers a generator, plain or `async`, that yields once and runs in each worker.

        It starts before the first pass and ends after the last. `ctx.lifespan(function)` returns
        what it has yielded.
        """
        if inspect.isasyncgenfunction(function):
            self.async_functions.append(function)
        elif not inspect.isgeneratorfunction(function):
            raise SetupError(
                f"controller {self.name}: a lifespan must `yield` once, "
                "and needs no `contextmanager` decorator"
            )
        self.lifespans[function] = function
        return function

    def validate(self, function: H) -> H:
        """Registers `function(obj, old)`, which refuses a write by raising `TerminalError`.

        `old` is None on a create. To review another kind, annotate `obj` with a view of it.
        """
        self._add_webhook("validate", function)
        return function

    def mutate(self, function: H) -> H:
        """Like `validate`, but the function may return a changed `obj`, or fields to set."""
        self._add_webhook("mutate", function)
        return function

    def convert(self, function: V) -> V:
        """Registers `function(obj: OneVersion) -> AnotherVersion`. One of the two is in `crds`."""
        self._add_webhook("convert", function)
        return function

    def _add_webhook(self, verb: str, function: Callable[..., Any]) -> None:
        self.webhooks.append((verb, function))
        self._make_reconcile_optional()

    def _make_reconcile_optional(self) -> None:
        if self.function is None:
            self.function, self.runs_per_object = _nothing_to_reconcile, True

    def _note_kind(self, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError(f"controller {self.name}: only a lifespan may `yield`")
        if inspect.iscoroutinefunction(function):
            self.async_functions.append(function)

    def _register(self, function: Callable[[Any, Any], Any]) -> None:
        self._note_kind(function)
        if self.function not in (None, _nothing_to_reconcile):
            raise SetupError(f"controller {self.name} has two reconcile functions: keep one")
        self.function, self.runs_per_object = function, False
        with suppress(OSError, TypeError):  # it has no source file
            self.source_digest = sha256(Path(inspect.getfile(function)).read_bytes()).digest()


DECLARED: WeakSet[Controller[Any]] = WeakSet()
"""Every controller of this process, so that `FakeContext` can find the one that is being tested."""


def _crd_sources(controller: str, given: Any) -> list[Path | type[Resource]]:
    sources = given if isinstance(given, list | tuple) else [given] if given else []
    for each in sources:
        if not (isinstance(each, str | Path) or hasattr(each, "__api__")):
            raise SetupError(f"controller {controller}: `crds` takes paths and views, not {each!r}")
    return [Path(each) if isinstance(each, str) else each for each in sources]


def _nothing_to_reconcile(obj: object, ctx: object) -> None:
    """For a controller that has only a daemon or webhooks. Its passes still keep its finalizer."""


def _as_mapping(given: Mapping | KeyFunction) -> Mapping:
    return given if isinstance(given, Mapping) else by_function(given)
