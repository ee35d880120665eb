"""Kubernetes controllers that scale sideways. Everything an author needs is named here."""

from msgspec import field

from kubeshard.conditions import Condition, with_conditions
from kubeshard.context import Context
from kubeshard.controller import Controller
from kubeshard.controller_settings import read_settings
from kubeshard.errors import (
    ApiError,
    ClusterUnavailable,
    Incomplete,
    KubeshardError,
    Misfit,
    SetupError,
)
from kubeshard.key import Key
from kubeshard.mapping import by_cluster, by_function, by_label, by_namespace
from kubeshard.permissions import Permit
from kubeshard.quantity import Quantity
from kubeshard.resource import Fields, FullMetadata, Metadata, Resource
from kubeshard.selector import LabelSelector, Selector
from kubeshard.watched import Watched

__all__ = [
    "ApiError",
    "ClusterUnavailable",
    "Condition",
    "Context",
    "Controller",
    "Fields",
    "FullMetadata",
    "Incomplete",
    "Key",
    "KubeshardError",
    "LabelSelector",
    "Metadata",
    "Misfit",
    "Permit",
    "Quantity",
    "Resource",
    "Selector",
    "SetupError",
    "Watched",
    "by_cluster",
    "by_function",
    "by_label",
    "by_namespace",
    "field",
    "read_settings",
    "with_conditions",
]
