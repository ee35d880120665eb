"""Reads what controllers have registered with `validate`, `mutate` and `convert`."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from kubeshard.api.controller import Controller
from kubeshard.api.resource import Resource
from kubeshard.api.selector import Selector
from kubeshard.errors import SetupError

Converter = Callable[[Any], Resource]


@dataclass(frozen=True)
class Hook:
    """One function that validates or mutates one kind."""

    verb: str
    """`validate` or `mutate`."""
    controller: Controller[Any]
    view: type[Resource]
    function: Callable[[Any, Any], object]

    @cached_property
    def path(self) -> str:
        """It leaves out the function's name, so that old and new replicas of a rollout agree."""
        return f"/{self.verb}/{self.controller.name}/{self.view.__kind__.lower()}"

    @cached_property
    def selector(self) -> Selector:
        """The controller's `selector` holds for its own kind, through whichever view."""
        own = self.controller.resource
        is_own = (group_of(own), own.__kind__) == (group_of(self.view), self.view.__kind__)
        return Selector.parse(self.controller.selector if is_own else "")


@dataclass(frozen=True)
class Versions:
    """The versions of one generated CRD. Every conversion goes through the stored one."""

    stored: type[Resource]
    functions: dict[tuple[type[Resource], type[Resource]], Converter]
    """By the views that each converts from and to."""

    @cached_property
    def views(self) -> dict[str, type[Resource]]:
        """By API version, the stored one first."""
        return {view.__api__: view for view in (self.stored, *(to for _, to in self.functions))}

    @property
    def crd_name(self) -> str:
        return f"{self.stored.__plural__}.{group_of(self.stored)}"

    @property
    def path(self) -> str:
        return f"/convert/{self.crd_name}"


def group_of(view: type[Resource]) -> str:
    return view.__api__.rpartition("/")[0]


def hooks_of(controllers: Iterable[Controller[Any]]) -> list[Hook]:
    hooks: dict[str, Hook] = {}
    for controller in controllers:
        for verb, function in controller.webhooks:
            if verb == "convert":
                continue
            view = _annotations(verb, function, ("obj", "old"))[0] or controller.resource
            hook = Hook(verb, controller, view, function)
            if hooks.setdefault(hook.path, hook) is not hook:
                raise SetupError(
                    f"controller {controller.name} has two functions that {verb} a "
                    f"{view.__kind__}: register one, and let it call the other"
                )
    return list(hooks.values())


def versions_of(controllers: Iterable[Controller[Any]]) -> list[Versions]:
    found: dict[type[Resource], Versions] = {}
    for controller in controllers:
        for verb, function in controller.webhooks:
            if verb == "convert":
                stored, direction = _direction(controller, function)
                functions = found.setdefault(stored, Versions(stored, {})).functions
                if functions.setdefault(direction, function) is not function:
                    raise SetupError(f"two functions convert {_describe(*direction)}: keep one")
    for versions in found.values():
        for source, target in versions.functions:
            if (target, source) not in versions.functions:
                raise SetupError(
                    f"no function converts {_describe(target, source)}, so an object would not "
                    "survive a round trip: add one with `@controller.convert`"
                )
            if versions.views[source.__api__] is not source:
                raise SetupError(f"two views of {source.__kind__} are {source.__api__}: keep one")
    return list(found.values())


def _direction(
    controller: Controller[Any], function: Converter
) -> tuple[type[Resource], tuple[type[Resource], type[Resource]]]:
    """The stored view, and the views that the function converts from and to."""
    name = f"the `convert` function {function.__name__}"
    source, target = _annotations("convert", function, ("obj",))
    if inspect.iscoroutinefunction(function):
        raise SetupError(f"{name} cannot be `async`: a conversion must not wait for anything")
    if not (source and target):
        raise SetupError(f"{name} must name its two views, as in `(old: SiteV1) -> Site`")
    identities = {
        (group_of(view), view.__kind__, view.__plural__, view.__namespaced__)
        for view in (source, target)
    }
    if len(identities) > 1 or source.__api__ == target.__api__:
        raise SetupError(
            f"{name} must convert between two versions of one kind: give {source.__name__} and "
            f"{target.__name__} the same group, `kind=`, `plural=` and `namespaced=`"
        )
    stored = [view for view in (source, target) if view in controller.crds]
    if len(stored) != 1:
        raise SetupError(
            f"{name} must convert to or from the stored version, which is the one view of "
            f"{source.__kind__} in the controller's `crds=`"
        )
    return stored[0], (source, target)


def _annotations(
    verb: str, function: Callable[..., object], parameters: tuple[str, ...]
) -> tuple[type[Resource] | None, type[Resource] | None]:
    """The views that annotate its first parameter and its result, where they are views."""
    name = f"the `{verb}` function {getattr(function, '__name__', function)}"
    try:
        first = next(iter(inspect.signature(function).bind(*parameters).arguments))
    except TypeError:
        raise SetupError(f"{name} must take ({', '.join(parameters)})") from None
    try:
        hints = get_type_hints(function)
    except (NameError, TypeError) as error:
        raise SetupError(f"cannot read the annotations of {name}: {error}") from None
    return _view(hints.get(first)), _view(hints.get("return"))


def _view(hint: object) -> type[Resource] | None:
    is_view = isinstance(hint, type) and issubclass(hint, Resource) and hasattr(hint, "__api__")
    return hint if is_view else None  # type: ignore[return-value]


def _describe(source: type[Resource], target: type[Resource]) -> str:
    return f"a {source.__kind__} from {source.__api__} to {target.__api__}"
