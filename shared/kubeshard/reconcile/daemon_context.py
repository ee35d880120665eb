"""What a daemon may do.

It lacks the calls that rely on the key's next pass, such as `create`, `put` and `watch`.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

from kubeshard.api.json_paths import differs_elsewhere
from kubeshard.api.resource import Resource
from kubeshard.reconcile.async_context import CommonCalls
from kubeshard.reconcile.awaited_calls import AwaitedCalls
from kubeshard.reconcile.context import Context

R = TypeVar("R", bound=Resource)


class Followed(Protocol):
    """The daemon's own object."""

    def latest(self) -> Resource: ...

    def news(self) -> Awaitable[object]:
        """Ends when `latest` may have changed."""


class DaemonContext(CommonCalls):
    """What a function under `Controller.daemon` gets as `ctx`."""

    def __init__(
        self, calls: AwaitedCalls, blocking: Callable[[], Context], followed: Followed
    ) -> None:
        super().__init__(calls, blocking)
        self._followed = followed

    def latest(self, obj: R) -> R:
        """The newest version of the daemon's object that is known here, with its own writes."""
        latest = self._followed.latest()
        if type(obj) is not type(latest) or obj.metadata.uid != latest.metadata.uid:
            raise TypeError(f"a daemon follows only its own object, {latest.metadata.full_name}")
        return latest

    def changed(self, obj: R) -> Coroutine[Any, Any, R]:
        """Waits until the daemon's object differs from `obj` outside its status, and returns it."""
        self.latest(obj)
        return self._calls.track("changed", until_changed(self._followed, obj))


async def until_changed(followed: Followed, obj: R) -> R:
    while (latest := followed.latest()) is obj or not differs_elsewhere(obj, latest, [("status",)]):
        await followed.news()
    return cast("R", latest)
