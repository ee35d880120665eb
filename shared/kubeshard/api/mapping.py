"""How an object names the keys that it belongs to. A change wakes its old and its new keys."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from kubeshard.api.applied import is_claimed
from kubeshard.api.resource import Fields, Head, Resource
from kubeshard.api.selector import Expression, LabelSelector, Selector
from kubeshard.errors import SetupError

KeyFunction = Callable[[Any], str | Iterable[str] | None]

Place = Callable[[str], tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Mapping:
    identity: str
    """Names the kind of mapping and its arguments. It is part of the view's fingerprint."""

    keys: Callable[[Head, Any], list[str] | None]
    """Returns an object's keys, given its metadata and its decoded view.

    The view is None if the object could not be decoded. A result of None means that the object
    keeps the keys that it had.
    """

    selector: str = ""
    """Narrows the watch, so that the API server does not even send unrelated objects."""

    name: str = ""
    """Narrows it to the objects of this name."""

    at: Place | None = None
    """For a key's cluster, the cluster and namespace that are watched in its place."""

    function: Callable[[Any], object] | None = None
    """The author's function that `keys` calls, so that the fingerprint can cover it."""

    admits: Callable[[Head, msgspec.Raw], bool] | None = None
    """For what no selector can express. Objects that it refuses are neither decoded nor cached."""

    def place(self, cluster: str) -> tuple[str, str]:
        return self.at(cluster) if self.at else (cluster, "")


class _Finalizers(Fields):
    finalizers: tuple[str, ...] = ()


class _Finalized(Fields):
    metadata: _Finalizers


_decode_finalizers = msgspec.json.Decoder(_Finalized).decode


def by_name() -> Mapping:
    """Each object is its own key."""
    return Mapping("name", lambda head, _: [head.metadata.full_name])


def by_namespace(*, where: Callable[[Any], bool] | None = None) -> Mapping:
    """An object belongs to the key that is named after its namespace, if it passes `where`."""

    def keys(head: Head, obj: object) -> list[str]:
        wanted = where is None or obj is None or where(obj)
        return [head.metadata.namespace] if wanted and head.metadata.namespace else []

    return Mapping("namespace", keys, function=where)


def by_label(label: str) -> Mapping:
    """An object belongs to the key that this label's value names, in the object's namespace."""
    selector = _checked(
        LabelSelector(match_expressions=(Expression(key=label, operator="Exists"),))
    )

    def keys(head: Head, _: object) -> list[str]:
        metadata = head.metadata
        if not (value := metadata.labels and metadata.labels.get(label)):
            return []
        return [f"{metadata.namespace}/{value}" if metadata.namespace else value]

    return Mapping(f"label {label}", keys, selector=selector)


def by_owner(owner: type[Resource], labels: dict[str, str], *, adopts: bool) -> Mapping:
    """Maps an owned object to its controlling owner, like controller-runtime's `Owns`.

    The owner must be of this kind. If the object gets another owner, both are enqueued.

    The object must have `labels`. With `adopts` it need not, unless it is the work of kubeshard:
    then it belongs to another controller of the same owner, or somebody has taken it out.
    """
    group, kind = owner.__api__.rpartition("/")[0], owner.__kind__
    selector = _checked(LabelSelector(match_labels=labels))

    def keys(head: Head, _: object) -> list[str]:
        metadata = head.metadata
        if not (
            (reference := metadata.controller)
            and (reference.api_version.rpartition("/")[0], reference.kind) == (group, kind)
        ):
            return []
        shares_namespace = metadata.namespace and owner.__namespaced__
        return [f"{metadata.namespace}/{reference.name}" if shares_namespace else reference.name]

    def admits(head: Head, raw: msgspec.Raw) -> bool:
        has_labels = labels.items() <= (head.metadata.labels or {}).items()
        return bool(keys(head, None)) and (has_labels or (adopts and not is_claimed(raw)))

    identity = f"owner {group} {kind} {owner.__namespaced__} {selector}"
    return Mapping(identity, keys, selector="" if adopts else selector, admits=admits)


def narrowed(mapping: Mapping, selector: str, finalizer: str | None) -> Mapping:
    """The mapping of a controller's own kind, for only those objects that `selector` selects."""
    if not (selector := _checked(selector)):
        return mapping
    if not finalizer:
        return replace(mapping, selector=_checked(f"{selector},{mapping.selector}".rstrip(",")))
    matches = Selector.parse(selector).matches

    def admits(head: Head, raw: msgspec.Raw) -> bool:
        # An object that is no longer selected keeps the finalizer. It has to be seen again when it
        # is deleted, or its deletion would never end.
        return matches(head.metadata.labels) or (
            head.metadata.terminating and finalizer in _decode_finalizers(raw).metadata.finalizers
        )

    return replace(mapping, identity=f"{mapping.identity} {selector} {finalizer}", admits=admits)


def by_cluster(salt: str = "") -> Mapping:
    """For a view of Namespaces: one key in each cluster, whose object is `kube-system`."""
    return Mapping(f"cluster {salt}", by_name().keys, name="kube-system")


def by_function(function: KeyFunction, *, selector: str = "", at: Place | None = None) -> Mapping:
    """`function` takes the view and returns a key's name, several, or None.

    Only objects that `selector` selects are watched. With `at`, a cluster's keys get the objects
    of the cluster and namespace that `at(cluster)` returns.
    """

    def keys(_: Head, obj: object) -> list[str] | None:
        if obj is None:
            return None
        names = function(obj) or ()
        return sorted({str(name) for name in ([names] if isinstance(names, str) else names)})

    return Mapping("function", keys, selector=_checked(selector), at=at, function=function)


def _checked(selector: str | LabelSelector) -> str:
    try:
        return str(Selector.parse(selector))
    except ValueError as error:
        raise SetupError(str(error)) from None
