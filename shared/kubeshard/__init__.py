"""Kubernetes controllers that scale sideways. Everything an author needs is named here.

Each name is imported on first use, so that commands which need few of them start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msgspec import field as field

    from kubeshard.conditions import Condition as Condition
    from kubeshard.conditions import with_conditions as with_conditions
    from kubeshard.context import Context as Context
    from kubeshard.controller import Controller as Controller
    from kubeshard.controller_settings import read_settings as read_settings
    from kubeshard.errors import ApiError as ApiError
    from kubeshard.errors import ClusterUnavailable as ClusterUnavailable
    from kubeshard.errors import Incomplete as Incomplete
    from kubeshard.errors import KubeshardError as KubeshardError
    from kubeshard.errors import SetupError as SetupError
    from kubeshard.errors import TerminalError as TerminalError
    from kubeshard.key import Key as Key
    from kubeshard.mapping import by_function as by_function
    from kubeshard.mapping import by_label as by_label
    from kubeshard.mapping import by_namespace as by_namespace
    from kubeshard.permissions import Permit as Permit
    from kubeshard.quantity import Quantity as Quantity
    from kubeshard.resource import Fields as Fields
    from kubeshard.resource import FullMetadata as FullMetadata
    from kubeshard.resource import Metadata as Metadata
    from kubeshard.resource import Resource as Resource
    from kubeshard.selector import LabelSelector as LabelSelector
    from kubeshard.selector import Selector as Selector
else:
    _MODULES = {
        "conditions": "Condition with_conditions",
        "context": "Context",
        "controller": "Controller",
        "controller_settings": "read_settings",
        "errors": "ApiError ClusterUnavailable Incomplete KubeshardError SetupError TerminalError",
        "key": "Key",
        "mapping": "by_function by_label by_namespace",
        "permissions": "Permit",
        "quantity": "Quantity",
        "resource": "Fields FullMetadata Metadata Resource field",
        "selector": "LabelSelector Selector",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'kubeshard' has no attribute {name!r}")
        return getattr(import_module(f"kubeshard.{_HOMES[name]}"), name)
