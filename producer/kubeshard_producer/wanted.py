"""The watches to run: those of the declared views in each cluster, and those from `ctx.watch`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from kubeshard.api.controller import Controller
from kubeshard.api.fingerprint import shape_of
from kubeshard.api.scope import AskedKind, shared_view
from kubeshard.api.view import Source, View
from kubeshard.errors import SetupError
from kubeshard.key import SEPARATOR, scoped


def wanted_watches(
    controllers: Sequence[Controller[Any]], clusters: Collection[str], requests: Mapping[str, bytes]
) -> dict[str, list[View]]:
    by_source: dict[Source, list[View]] = defaultdict(list)
    declared = (view for each in controllers for view in (*each.views.values(), *each.shares))
    for view in dict.fromkeys(declared):
        for part in view.parts:
            by_source[part.source].append(part)
    wanted = {
        scoped(cluster, str(source)): views
        for cluster in clusters
        for source, views in by_source.items()
    }
    templates = {shape_of(asked): asked for each in controllers for asked in each.asks}
    for watch, packed in requests.items():
        try:
            asked = msgspec.msgpack.decode(packed, type=AskedKind)
            view = shared_view(templates[asked.template], asked)
        except (KeyError, ValueError, SetupError):  # from another version of a controller
            continue
        if (cluster := watch.partition(SEPARATOR)[0]) in clusters:
            wanted[scoped(cluster, str(view.source))] = [view]
    return wanted
