"""Decides which owned objects `ctx.prune` deletes.

That is decided only after the reconcile has returned, since not before then is it known which
objects it wants. So neither the order of its calls nor a failure halfway can cause a wrong delete.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from kubeshard.api.resource import Resource
from kubeshard.api.view import View
from kubeshard.reconcile.snapshot import Snapshot


class Pruning:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._views: list[View] = []
        self._wanted: set[tuple[str, str, str]] = set()
        self._spared_namespaces: set[str] = set()
        self._is_postponed = False
        self._interruption: Exception | None = None

    def request(self, view: View) -> None:
        self._snapshot.cached(view)  # raises now if the view is incomplete
        if view not in self._views:
            self._views.append(view)

    def keep(self, view: View, full_name: str) -> None:
        """Called for each manifest of `apply` and `create`, whether or not it has to be sent."""
        self._wanted.add(_identity(view, full_name))

    def is_kept(self, view: View, full_name: str) -> bool:
        return _identity(view, full_name) in self._wanted

    def spare_namespace(self, namespace: str) -> None:
        """Called when an apply there is refused. An old object stays until its successor exists."""
        self._spared_namespaces.add(namespace)

    def postpone(self) -> None:
        """Called when a write leaves manifests for the next pass, which will then prune."""
        self._is_postponed = True

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Wraps `apply` and `create`. A reconcile that catches their error may skip later ones."""
        try:
            yield
        except Exception as error:
            self._interruption = error
            raise

    def take_unwanted(self) -> Iterator[tuple[View, list[Resource]]]:
        """What to delete of each view. Raises if there is any, but a write has failed."""
        views, self._views = self._views, []
        # A reconcile that has caught `Incomplete` has not seen all that it decides by. The key
        # runs again once that view is complete.
        if self._is_postponed or self._snapshot.awaited_views:
            return
        for view in views:
            unwanted = [
                each.obj
                for each in self._snapshot.controlled(view)
                # `create` is often called only for what is missing, such as a password. That a pass
                # does not name such an object is then no sign that it is unwanted.
                if not (each.created or each.terminating)
                and not self.is_kept(view, each.obj.metadata.full_name)
            ]
            if unwanted and self._interruption:
                raise self._interruption
            spared = self._spared_namespaces
            yield view, [obj for obj in unwanted if obj.metadata.namespace not in spared]


def _identity(view: View, full_name: str) -> tuple[str, str, str]:
    """Two views of one kind show the same objects, even in different versions of its API."""
    return view.source.api.rpartition("/")[0], view.source.kind, full_name
