"""Kubernetes controllers that scale sideways. Everything an author needs is named here.

Each name is imported on first use, so that commands which need few of them start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msgspec import field as field

    from kubeshard.api.conditions import Condition as Condition
    from kubeshard.api.conditions import with_conditions as with_conditions
    from kubeshard.api.controller import Controller as Controller
    from kubeshard.api.controller_settings import read_settings as read_settings
    from kubeshard.api.crd_marks import column as column
    from kubeshard.api.crd_marks import immutable as immutable
    from kubeshard.api.crd_marks import rule as rule
    from kubeshard.api.crd_marks import scale as scale
    from kubeshard.api.mapping import by_function as by_function
    from kubeshard.api.mapping import by_label as by_label
    from kubeshard.api.mapping import by_namespace as by_namespace
    from kubeshard.api.permit import Permit as Permit
    from kubeshard.api.quantity import Quantity as Quantity
    from kubeshard.api.resource import Fields as Fields
    from kubeshard.api.resource import FullMetadata as FullMetadata
    from kubeshard.api.resource import Metadata as Metadata
    from kubeshard.api.resource import Resource as Resource
    from kubeshard.api.selector import LabelSelector as LabelSelector
    from kubeshard.api.selector import Selector as Selector
    from kubeshard.errors import ApiError as ApiError
    from kubeshard.errors import ClusterUnavailable as ClusterUnavailable
    from kubeshard.errors import Incomplete as Incomplete
    from kubeshard.errors import KubeshardError as KubeshardError
    from kubeshard.errors import SetupError as SetupError
    from kubeshard.errors import TerminalError as TerminalError
    from kubeshard.key import Key as Key
    from kubeshard.reconcile.async_context import AsyncContext as AsyncContext
    from kubeshard.reconcile.context import Context as Context
    from kubeshard.reconcile.daemon_context import DaemonContext as DaemonContext
else:
    _MODULES = {
        "api.conditions": "Condition with_conditions",
        "reconcile.async_context": "AsyncContext",
        "reconcile.context": "Context",
        "reconcile.daemon_context": "DaemonContext",
        "api.controller": "Controller",
        "api.controller_settings": "read_settings",
        "api.crd_marks": "column immutable rule scale",
        "errors": "ApiError ClusterUnavailable Incomplete KubeshardError SetupError TerminalError",
        "key": "Key",
        "api.mapping": "by_function by_label by_namespace",
        "api.permit": "Permit",
        "api.quantity": "Quantity",
        "api.resource": "Fields FullMetadata Metadata Resource field",
        "api.selector": "LabelSelector Selector",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'kubeshard' has no attribute {name!r}")
        return getattr(import_module(f"kubeshard.{_HOMES[name]}"), name)
