"""Logs once, at start, any field that a view declares and its kind's schema does not have."""

import contextlib
from collections.abc import Sequence

import msgspec

from kubeshard.api.view import View
from kubeshard.errors import ApiError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.schema import unknown_fields
from kubeshard.log import log

_checked: set[str] = set()


def check_fields(cluster: Cluster, views: Sequence[View]) -> None:
    """Only logs, since an older cluster may rightly lack a field."""
    for view in views:
        if view.is_the_authors and view.name not in _checked:
            api, kind = view.source[:2]
            with contextlib.suppress(ApiError, msgspec.DecodeError):  # no schema is published
                if unknown := list(unknown_fields(cluster, api, kind, view.paths)):
                    log.error(
                        f"{kind} has no field {', '.join(unknown)}, so a view always reads that as "
                        "absent. Correct it, or use `field(name=...)`.",
                        cluster=cluster.name,
                    )
                _check_plural(cluster, view)
            _checked.add(view.name)


def _check_plural(cluster: Cluster, view: View) -> None:
    """Warns if the view's plural is wrong. Roles are generated offline, and so have to guess it."""
    resource, api_resource = view.resource, cluster.discovery.find(*view.source[:2])
    is_its_own_kind = getattr(resource, "__kind__", None) == api_resource.kind
    if is_its_own_kind and resource.__plural__ != api_resource.plural:
        log.warning(
            f"generated roles may call {api_resource.kind} {resource.__plural__}, "
            f'which does not exist: declare its view with plural="{api_resource.plural}"',
            cluster=cluster.name,
        )
