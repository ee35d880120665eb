"""The least that a controller's producers and workers must be allowed, from its declaration."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kubeshard.api.builtin_kinds import is_built_in
from kubeshard.api.controller import Controller
from kubeshard.api.permit import Permit
from kubeshard.api.resource import Resource
from kubeshard.api.view import is_of_secrets
from kubeshard.errors import SetupError
from kubeshard.manifests.crd import crd_text

ROLL_CALL_LEASE = "kubeshard-installations"
"""The Lease on which the installations that serve a cluster find each other."""
ROLL_CALL_PATH = f"/apis/coordination.k8s.io/v1/namespaces/default/leases/{ROLL_CALL_LEASE}"

_Crds = dict[tuple[str, str], dict[str, Any]]
"""By group and kind."""


class Rule(NamedTuple):
    role: str
    hub: bool
    namespace: str
    group: str
    resource: str
    names: tuple[str, ...]


def rules_of(controllers: Iterable[Controller[Any]]) -> dict[Rule, list[str]]:
    """Each with its verbs. The role is `producer` or `worker`."""
    verbs: defaultdict[Rule, set[str]] = defaultdict(set)
    for permit in (permit for controller in controllers for permit in _permits(controller)):
        named, _, subresource = _name_of(permit.resource).partition("/")
        plural, _, group = named.partition(".")
        resource = f"{plural}/{subresource}".removesuffix("/")
        names = (permit.names,) if isinstance(permit.names, str) else tuple(permit.names)
        rule = Rule("worker", permit.hub, permit.namespace, group, resource, names)
        for verb in permit.verbs.split():
            if verb == "watch":
                verbs[rule._replace(role="producer")] |= {"list", "watch"}
                # Both roles read the UID of `kube-system`, which identifies the cluster.
                for role in ("producer", "worker"):
                    verbs[Rule(role, permit.hub, "", "", "namespaces", ("kube-system",))].add("get")
            else:
                verbs[rule].add(verb)
    return {rule: sorted(verbs[rule]) for rule in sorted(verbs)}


def policy_rule(rule: Rule, verbs: list[str]) -> dict[str, object]:
    names = {"resourceNames": list(rule.names)} if rule.names else {}
    return {"apiGroups": [rule.group], "resources": [rule.resource], **names, "verbs": verbs}


def _permits(controller: Controller[Any]) -> Iterator[Permit]:
    crds = _crds_in_files(controller)
    for permit in _declared_permits(controller, crds):
        if not isinstance(view := permit.resource, str) and (crd := crds.get(_group_kind(view))):
            yield permit._replace(resource=crd["metadata"]["name"])  # which has the true plural
        else:
            yield permit


def _declared_permits(controller: Controller[Any], crds: _Crds) -> Iterator[Permit]:
    crd = crds.get(_group_kind(controller.resource))
    own = crd["metadata"]["name"] if crd else _name_of(controller.resource)
    for view in (*controller.views.values(), *controller.shares):
        names, hub = tuple(filter(None, [view.source.name])), view.mapping.at is not None
        yield Permit(view.resource, "watch", names, hub=hub)
        # After a write with no reply, a read shows whether it happened. The values of a Secret are
        # always read live.
        if view.written or view.is_secret:
            yield Permit(view.resource, "get", names, hub=hub)
        if view.owned:
            yield Permit(view.resource, "get create patch delete")
            # The OwnerReferencesPermissionEnforcement plugin requires this for
            # `blockOwnerDeletion`.
            yield Permit(f"{own}/finalizers", "update")
    if controller.own_view.written and "status" in controller.resource.__struct_fields__:
        yield Permit(f"{own}/status", "patch")
        if not _has_status_subresource(controller, crd):
            yield Permit(own, "patch")
    if controller.finalizer:
        yield Permit(own, "patch")
    if controller.component:
        yield Permit("events", "create patch")
    yield from (Permit(each, "watch") for each in controller.asks if hasattr(each, "__api__"))
    yield from (Permit(each, "get") for each in controller.asks if is_of_secrets(each))
    yield Permit("leases.coordination.k8s.io", "get create update", ROLL_CALL_LEASE)
    yield from controller.permits


def _crds_in_files(controller: Controller[Any]) -> _Crds:
    files = [each for each in controller.crds if isinstance(each, Path)]
    return {kind: crd for file in files for kind, crd in _crds_in(file).items()}


def _crds_in(file: Path) -> _Crds:
    try:
        return {
            (each["spec"]["group"], each["spec"]["names"]["kind"]): each
            for each in yaml.safe_load_all(crd_text(file))
            if each and each["kind"] == "CustomResourceDefinition"
        }
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise SetupError(f"{file} holds no valid CRDs ({error!r}).") from None


def _has_status_subresource(controller: Controller[Any], crd: dict[str, Any] | None) -> bool:
    """Whether the kind is known to have `/status`. For somebody else's CRD that is not known."""
    api = controller.resource.__api__
    if is_built_in(api) or controller.resource in controller.crds:
        return True
    return any(
        version.get("name") == api.rpartition("/")[2]
        and "status" in (version.get("subresources") or {})
        for version in (crd["spec"].get("versions", ()) if crd else ())
    )


def _group_kind(view: type[Resource]) -> tuple[str, str]:
    return view.__api__.rpartition("/")[0], view.__kind__


def _name_of(resource: type[Resource] | str) -> str:
    if isinstance(resource, str):
        return resource
    return f"{resource.__plural__}.{resource.__api__.rpartition('/')[0]}".removesuffix(".")
