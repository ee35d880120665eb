"""Kubernetes controllers that scale sideways. Everything an author needs is named here."""

from msgspec import field

from kubeshard.context import Context
from kubeshard.controller import Controller
from kubeshard.controller_settings import read_settings
from kubeshard.errors import ApiError, Incomplete, KubeshardError, Misfit, SetupError
from kubeshard.key import Key
from kubeshard.mapping import by_cluster, by_function, by_label, by_namespace
from kubeshard.permissions import Permit
from kubeshard.quantity import Quantity
from kubeshard.resource import Fields, Metadata, Resource
from kubeshard.selector import LabelSelector, Selector

__all__ = [
    "ApiError",
    "Context",
    "Controller",
    "Fields",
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
    "by_cluster",
    "by_function",
    "by_label",
    "by_namespace",
    "field",
    "read_settings",
]
