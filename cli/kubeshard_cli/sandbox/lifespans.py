"""Gives the processes of a test values in place of their controllers' lifespans.

The values are pickled into a controller file, which loads the real controllers and changes them.
"""

import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from kubeshard.api.controller import Controller
from kubeshard.errors import SetupError
from kubeshard.runtime.loading import load_controllers


def write_controller_file(
    folder: Path, controllers: str, values: Mapping[Callable[[], Any], object]
) -> Path:
    pickled = pickle.dumps({function.__name__: value for function, value in values.items()})
    path = folder / f"with_lifespans_{uuid4().hex}.py"
    path.write_text(
        f"from {__name__} import load_with\n"
        f"globals().update(load_with({controllers!r}, {pickled!r}, {sys.path!r}))\n"
    )
    return path


def load_with(controllers: str, pickled: bytes, path: list[str]) -> dict[str, Controller[Any]]:
    """`path` is the test's `sys.path`, on which the classes of the values are found."""
    loaded = load_controllers(controllers.split(","))
    sys.path += path
    for name, value in pickle.loads(pickled).items():
        found = [(c, each) for c in loaded for each in c.lifespans if each.__name__ == name]
        if not found:
            raise SetupError(f"{name} is not a lifespan of {controllers}")
        for controller, registered in found:
            controller.lifespans[registered] = partial(_supply, value)
    return {controller.name: controller for controller in loaded}


def _supply(value: object) -> Iterator[object]:
    yield value
