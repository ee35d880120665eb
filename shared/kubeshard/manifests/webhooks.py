"""The entries of the webhook configurations, which say when an API server calls each function.

The safe defaults are all here, as selectors and CEL conditions. The API server evaluates those
itself, so they also hold while the webhook is down.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

from kubeshard.api.builtin_kinds import is_built_in
from kubeshard.api.selector import Selector, Term
from kubeshard.api.shapes import shape_for
from kubeshard.api.view import is_namespaced
from kubeshard.api.webhooks import Hook, group_of
from kubeshard.errors import SetupError
from kubeshard.manifests.permissions import plural_in
from kubeshard.manifests.webhook_address import Address

GROUP = "admissionregistration.k8s.io"
KINDS = {"validate": "ValidatingWebhookConfiguration", "mutate": "MutatingWebhookConfiguration"}

EDITABLE_METADATA = ("labels", "annotations", "ownerReferences")
"""The metadata whose change is reviewed. The rest is the API server's own, or the finalizers."""

_NEVER_IN = ["kube-system", "kube-node-lease"]
_TIMEOUT, _LENIENT_TIMEOUT = 10, 3

_IS_FINALIZING = (
    "request.operation == 'UPDATE' && has(oldObject.metadata.deletionTimestamp)"
    " && has(oldObject.metadata.finalizers) && oldObject.metadata.finalizers.exists(f,"
    " !has(object.metadata.finalizers) || !(f in object.metadata.finalizers))"
)
_PART_OF_KUBESHARD = Selector.parse("app.kubernetes.io/name=kubeshard")


def entries_for(
    hook: Hook, address: Address, namespaces: Collection[str]
) -> Iterator[dict[str, Any]]:
    """A strict entry and a lenient one. No request matches both.

    While the webhook is down, the strict one refuses its requests. The lenient one lets through
    those that must go on regardless.
    """
    view, conditions, is_vital = hook.view, {"edited": _is_edited(hook)}, _IS_FINALIZING
    if hook.selector.terms:  # an `objectSelector` would also match an object that is leaving
        conditions["selected"] = _selects(hook.selector, "object")
    if (view.__api__, view.__kind__) == ("v1", "Node"):  # our own pods may be waiting for one
        is_vital = "true"
    elif is_built_in(view.__api__):
        # Our own pods need their ReplicaSets, Secrets and so on, in the installation's namespace.
        is_at_home = f"has(request.namespace) && request.namespace == '{address.namespace}'"
        conditions["not-our-own"] = f"!({is_at_home} && {_selects(_PART_OF_KUBESHARD, 'object')})"
        is_vital = f"({is_at_home}) || ({is_vital})"
    name = f"{view.__kind__.lower()}.{hook.controller.name.rstrip('-')}.kubeshard.dev"
    for prefix, policy, timeout, applies in (
        ("", "Fail", _TIMEOUT, f"!({is_vital})"),
        ("lenient.", "Ignore", _LENIENT_TIMEOUT, is_vital),
    ):
        yield entry(prefix + name, address.client_config(hook.path), _rule(hook, namespaces)) | {
            "failurePolicy": policy,
            "timeoutSeconds": timeout,
            "namespaceSelector": _namespace_selector(namespaces),
            "matchConditions": [
                {"name": label, "expression": expression}
                for label, expression in (conditions | {"policy": applies}).items()
            ],
        }


def entry(name: str, client_config: dict[str, Any], rule: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        "clientConfig": client_config,
        "rules": [rule],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }


def _rule(hook: Hook, namespaces: Collection[str]) -> dict[str, Any]:
    """It names no subresource and no DELETE, so a status and a deletion are never reviewed."""
    api, kind = hook.view.__api__, hook.view.__kind__
    # A namespace selector lets every cluster-scoped object through, except for a Namespace.
    is_confined = bool(namespaces) and (api, kind) != ("v1", "Namespace")
    if is_confined and not is_namespaced(hook.view, api, kind):
        raise SetupError(
            f"controller {hook.controller.name} cannot {hook.verb} a {kind} under --namespaces, "
            "as that kind is in no namespace: remove the function or the setting"
        )
    return {
        "operations": ["CREATE", "UPDATE"],
        "apiGroups": [group_of(hook.view)],
        "apiVersions": [api.rpartition("/")[2]],
        "resources": [plural_in(hook.controller, hook.view)],
        "scope": "Namespaced" if is_confined else "*",
    }


def _namespace_selector(namespaces: Collection[str]) -> dict[str, Any]:
    return {
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": operator, "values": values}
            for operator, values in (("NotIn", _NEVER_IN), ("In", sorted(namespaces)))
            if values
        ]
    }


def _is_edited(hook: Hook) -> str:
    """CEL for a create, or for an update of what the view declares, apart from the status."""
    view = hook.view
    if hasattr(view, "from_json"):  # it may read any field
        fields, metadata = "object.map(k, k) + oldObject.map(k, k)", list(EDITABLE_METADATA)
    else:
        parts = shape_for(view).parts
        fields = json.dumps(list(parts))
        metadata = [name for name in EDITABLE_METADATA if parts["metadata"].at(name)]
    tests = [
        "request.operation == 'CREATE'",
        f"({fields}).exists(k, k != 'metadata' && k != 'status' && {_differs('')})",
    ]
    if metadata:
        # Some controllers remove their annotations in the same write as their finalizer.
        changed = f"{json.dumps(metadata)}.exists(k, {_differs('.metadata')})"
        tests.append(f"({changed} && !({_IS_FINALIZING}))")
    if hook.selector.terms:  # an object that becomes selected has never been reviewed
        tests.append(f"!({_selects(hook.selector, 'oldObject')})")
    return " || ".join(tests)


def _selects(selector: Selector, variable: str) -> str:
    """CEL for whether the selector selects `object` or `oldObject`."""
    return " && ".join(_holds(term, f"{variable}.metadata") for term in selector.terms)


def _holds(term: Term, metadata: str) -> str:
    key = json.dumps(term.key)
    value = f"{metadata}.labels[{key}]"
    test = f"has({metadata}) && has({metadata}.labels) && {key} in {metadata}.labels"
    if term.operator in ("In", "NotIn"):
        test += f" && {value} in {json.dumps(term.values)}"
    elif term.operator in ("<", ">"):
        is_number = f"{value}.matches('^[0-9]{{1,18}}$')"
        test += f" && {is_number} && int({value}) {term.operator} {int(term.values[0])}"
    return f"({test})" if term.needs_label else f"!({test})"


def _differs(path: str) -> str:
    """CEL for whether the key `k` under this path was added, removed or changed."""
    new, old = f"object{path}", f"oldObject{path}"
    return f"(k in {new} && k in {old} ? {new}[k] != {old}[k] : k in {new} || k in {old})"
