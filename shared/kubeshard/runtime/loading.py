"""Finds the controllers that `CONTROLLERS` names: entry points, modules or `.py` files."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kubeshard.api.controller import Controller
from kubeshard.errors import SetupError
from kubeshard.manifests.crd import crd_text
from kubeshard.settings import Settings

if TYPE_CHECKING:
    from kubeshard.kube.fleet import Fleet

ENTRY_POINTS = "kubeshard.controllers"


def installed_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def load_controllers(names: Iterable[str]) -> list[Controller[Any]]:
    loaded: dict[str, Controller[Any]] = {}
    for name in dict.fromkeys(names):
        for controller in _load(name):
            if loaded.setdefault(controller.name, controller) is not controller:
                raise SetupError(f"two controllers are named {controller.name}: rename one")
            if controller.function is None:
                raise SetupError(
                    f"controller {controller.name} has no reconcile function: "
                    "decorate one with its `reconcile`"
                )
            # Compute the views' fingerprints now, so that an error stops the start and not a later
            # pass.
            _ = [view.name for view in controller.views.values()]
    if not loaded:
        raise SetupError(f"no controller is chosen: set KUBESHARD_CONTROLLERS to {_choices()}")
    return list(loaded.values())


def run_checks(controllers: Iterable[Controller[Any]], clusters: "Fleet") -> None:
    """Calls each controller's `check`, which may raise `SetupError`."""
    for controller in controllers:
        if controller.check:
            controller.check(None if clusters.folder else clusters)


def crds_of(names: Iterable[str] | None, settings: Settings | None = None) -> str:
    """YAML for the named controllers, or for all that are installed."""
    controllers = load_controllers(names or installed_names())
    given = dict.fromkeys(each for controller in controllers for each in controller.crds)
    texts = {each: crd_text(each) for each in given}
    if any(controller.webhooks for controller in controllers):
        from kubeshard.manifests.conversion import converted_crds

        texts |= converted_crds(controllers, settings or Settings()).items()
    return "".join(f"---\n{text.rstrip()}\n" for text in texts.values())


def module_name(chosen: str) -> str:
    """A file gets a name of its own, so that one called `queue.py` replaces no real module."""
    return f"kubeshard_file_{Path(chosen).stem}" if chosen.endswith(".py") else chosen


def _load(name: str) -> list[Controller[Any]]:
    try:
        if installed := entry_points(group=ENTRY_POINTS, name=name):
            loaded = [point.load() for point in installed]  # each is one controller, or a tuple
            return [each for one in loaded for each in (one if isinstance(one, tuple) else [one])]
        sys.path.append(str(Path.cwd()))
        module = _import_file(Path(name)) if name.endswith(".py") else importlib.import_module(name)
    except SetupError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise SetupError(f"unknown controller {name!r}: choose {_choices()}") from None
        where = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if where.filename.startswith("<") else f" at {where.filename}:{where.lineno}"
        raise SetupError(
            f"cannot import controller {name}: fix {type(error).__name__}{place}: {error}"
        ) from None
    if found := [value for value in vars(module).values() if isinstance(value, Controller)]:
        return found
    raise SetupError(f"{name} declares no Controller at its top level: choose {_choices()}")


def _import_file(path: Path) -> ModuleType:
    name = module_name(str(path))
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if not (path.is_file() and spec and spec.loader):
        raise SetupError(f"the controller file {path} does not exist: correct the path")
    sys.path.append(str(path.resolve().parent))  # it may import its neighbours, as a script can
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _choices() -> str:
    return f"{', '.join(installed_names())}, or a module or .py file of your own"
