"""The clusters that a pass can reach, and which of its controller's views are read from each."""

from collections.abc import Mapping
from typing import Any

from kubeshard.api.controller import Controller
from kubeshard.api.view import View
from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import APIResource


class Clusters:
    def __init__(
        self, home: str, controller: Controller[Any], available: Mapping[str, Cluster]
    ) -> None:
        self.home = home
        """The name of the key's own cluster."""
        self._views = controller.views.values()
        self._available = available

    @property
    def own(self) -> Cluster:
        return self.named(self.home)

    def named(self, name: str) -> Cluster:
        if (cluster := self._available.get(name)) is None:
            raise ClusterUnavailable(
                f"cluster {name} is not among those that this worker serves.", name
            )
        return cluster

    def of(self, view: View) -> Cluster:
        """That is the key's own cluster, unless the view's mapping names another with `at`."""
        return self.named(view.mapping.place(self.home)[0])

    def api_resource(self, view: View) -> APIResource:
        return self.of(view).discovery.find(view.source.api, view.source.kind)

    def views_showing(self, cluster: Cluster, api_resource: APIResource) -> list[View]:
        """The views in which a write to that kind in that cluster can appear."""
        return [
            view
            for view in self._views
            if view.source.kind == api_resource.kind
            and view.source.api == api_resource.api
            and view.mapping.place(self.home)[0] == cluster.name
        ]

    def conflict(self, kind: str, full_name: str, what: str) -> ApiError:
        """The error that makes the pass start over, once the cache has caught up."""
        return ApiError(f"{kind} {full_name} {what}.", 409, "Conflict", cluster=self.home)
