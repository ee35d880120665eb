"""Tells an author once, at start, of fields that a view declares and its kind lacks."""

import contextlib
from collections.abc import Sequence
from weakref import WeakSet

import msgspec

from kubeshard.errors import ApiError
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.schema import unknown_fields
from kubeshard.process.logs import log
from kubeshard.view import View

_checked: WeakSet[View] = WeakSet()


def check_fields(cluster: Cluster, views: Sequence[View]) -> None:
    """It does not stop the start, since an older cluster may rightly lack a field."""
    for view in views:
        if view.is_the_authors and view not in _checked:
            api, kind = view.source[:2]
            with contextlib.suppress(ApiError, msgspec.DecodeError):  # no schema is published
                if unknown := list(unknown_fields(cluster, api, kind, view.paths)):
                    log.error(
                        f"{kind} has no field {', '.join(unknown)}, so a view always reads that as "
                        "absent. Correct it, or use `field(name=...)`.",
                        cluster=cluster.name,
                    )
            _checked.add(view)
