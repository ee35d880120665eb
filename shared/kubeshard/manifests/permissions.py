"""The least that a controller's producers and workers must be allowed, from its declaration."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kubeshard.api.builtin_kinds import is_built_in, is_cluster_scoped_plural
from kubeshard.api.confinement import is_about_namespaces
from kubeshard.api.controller import Controller
from kubeshard.api.permit import Permit
from kubeshard.api.resource import Resource
from kubeshard.api.view import is_namespaced, is_of_secrets
from kubeshard.errors import SetupError
from kubeshard.manifests.crd import crd_text

ROLL_CALL_LEASE = "kubeshard-installations"
"""The Lease on which the installations that serve a cluster find each other."""
ROLL_CALL_PATH = f"/apis/coordination.k8s.io/v1/namespaces/default/leases/{ROLL_CALL_LEASE}"
_ROLL_CALL = Permit("leases.coordination.k8s.io", "get create update", ROLL_CALL_LEASE)
_EVENTS = Permit("events", "create patch")

_Crds = dict[tuple[str, str], dict[str, Any]]
"""By group and kind."""


class Rule(NamedTuple):
    role: str
    hub: bool
    namespace: str
    group: str
    resource: str
    names: tuple[str, ...]


def rules_of(
    controllers: Iterable[Controller[Any]], namespaces: Sequence[str] = ()
) -> dict[Rule, list[str]]:
    """Each with its verbs. The role is `producer` or `worker`."""
    verbs: defaultdict[Rule, set[str]] = defaultdict(set)
    for permit in (
        permit for controller in controllers for permit in _placed(controller, namespaces)
    ):
        group, plural, subresource = _parts_of(permit.resource)
        resource = f"{plural}/{subresource}".removesuffix("/")
        names = (permit.names,) if isinstance(permit.names, str) else tuple(permit.names)
        rule = Rule("worker", permit.hub, permit.namespace, group, resource, names)
        for verb in permit.verbs.split():
            if verb == "watch":
                verbs[rule._replace(role="producer")] |= {"list", "watch"}
                # Both roles read the UID of `kube-system`, which identifies the cluster.
                for role in () if namespaces else ("producer", "worker"):
                    verbs[Rule(role, permit.hub, "", "", "namespaces", ("kube-system",))].add("get")
            else:
                verbs[rule].add(verb)
    return {rule: sorted(verbs[rule]) for rule in sorted(verbs)}


def policy_rule(rule: Rule, verbs: list[str]) -> dict[str, object]:
    names = {"resourceNames": list(rule.names)} if rule.names else {}
    return {"apiGroups": [rule.group], "resources": [rule.resource], **names, "verbs": verbs}


def roll_call_namespaces(controller: Controller[Any], namespaces: Sequence[str]) -> set[str]:
    """Where the Leases are on which its installations meet, if they could overlap."""
    is_shared = not (namespaces and (_has_namespace(controller) or is_about_namespaces(controller)))
    return {"default"} if is_shared else set(namespaces)


def _placed(controller: Controller[Any], namespaces: Sequence[str]) -> Iterator[Permit]:
    """Its permits, each in the namespaces where it is needed."""
    if not namespaces:
        for permit in _permits(controller):
            yield permit._replace(namespace="") if permit.namespace == "*" else permit
        yield _ROLL_CALL._replace(verbs=f"{_ROLL_CALL.verbs} list")  # to find confined ones
        return
    # Only `by_cluster` narrows a source to one name, which is that of `kube-system`.
    reads_elsewhere = any(view.mapping.at or view.source.name for view in controller.views.values())
    if reads_elsewhere or any(permit.namespace == "*" for permit in controller.permits):
        raise SetupError(
            f"controller {controller.name} works on whole clusters: run it without --namespaces"
        )
    declared = _cluster_scoped(controller)
    for permit in _permits(controller):
        kind = _parts_of(permit.resource)[:2]
        if permit.namespace or kind in declared or is_cluster_scoped_plural(*kind):
            yield permit
        else:
            yield from (permit._replace(namespace=each) for each in namespaces)
    for each in roll_call_namespaces(controller, namespaces):
        yield _ROLL_CALL._replace(namespace=each)
    if controller.component and not _has_namespace(controller):
        yield _EVENTS._replace(namespace="default")  # the API server takes them nowhere else


def _has_namespace(controller: Controller[Any]) -> bool:
    return is_namespaced(controller.resource, *controller.own_view.source[:2])


def _cluster_scoped(controller: Controller[Any]) -> set[tuple[str, str]]:
    """The group and plural of each kind that it declares with `namespaced=False`."""
    shared = (view.resource for view in controller.shares)
    permitted = (each.resource for each in controller.permits if not isinstance(each.resource, str))
    views = [*controller.views, *shared, *controller.asks, *permitted]
    crds = _crds_in_files(controller)
    return {
        _parts_of(crd["metadata"]["name"] if (crd := crds.get(_group_kind(view))) else view)[:2]
        for view in views
        if not getattr(view, "__namespaced__", True)
    }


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
        yield _EVENTS
    yield from (Permit(each, "watch") for each in controller.asks if hasattr(each, "__api__"))
    yield from (Permit(each, "get") for each in controller.asks if is_of_secrets(each))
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


def _parts_of(resource: type[Resource] | str) -> tuple[str, str, str]:
    """Its group, plural and subresource."""
    named, _, subresource = _name_of(resource).partition("/")
    plural, _, group = named.partition(".")
    return group, plural, subresource


def plural_in(controller: Controller[Any], view: type[Resource]) -> str:
    """A CRD in one of the controller's files overrules the plural that the view has guessed."""
    crd = _crds_in_files(controller).get(_group_kind(view))
    return str(crd["spec"]["names"]["plural"]) if crd else view.__plural__


def _name_of(resource: type[Resource] | str) -> str:
    if isinstance(resource, str):
        return resource
    return f"{resource.__plural__}.{resource.__api__.rpartition('/')[0]}".removesuffix(".")
