"""What has become of each write of a pass.

A write is recorded in Redis as an *expectation* before it is sent. The key does not run again
until the cache shows that write, so the next pass cannot repeat it. This class collects the new
state of each expectation, which goes to Redis with the pass's outcome.
"""

from functools import lru_cache

from kubeshard.api.resource import Head, Resource
from kubeshard.api.view import Source, View
from kubeshard.key import scoped
from kubeshard.store.expectations.messages import (
    AWAITING,
    DELETED,
    SETTLED,
    Expectation,
    write_name,
)

NOTHING_TO_AWAIT = Expectation(SETTLED)


def identity(obj: Resource) -> str:
    """What leaves the cache when it shows a delete. Only the own view has resource versions."""
    return f"{obj.metadata.uid}@{obj.metadata.resource_version}"


def awaiting(version: str) -> Expectation:
    return Expectation(AWAITING, version) if version else NOTHING_TO_AWAIT


@lru_cache(maxsize=4096)
def _watch_of(cluster: str, source: Source) -> str:
    return scoped(cluster, str(source))


class Expectations:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self.results: dict[str, Expectation] = {}

    def name_of(self, view: View, full_name: str) -> str:
        return write_name(_watch_of(self._cluster, view.source_of(full_name)), full_name)

    def note(self, view: View, full_name: str, result: Expectation) -> None:
        self.results[self.name_of(view, full_name)] = result

    def withdraw(self, view: View, full_name: str) -> Expectation:
        """Called when the object is written again. Returns the result that no longer counts."""
        return self.results.pop(self.name_of(view, full_name), NOTHING_TO_AWAIT)

    def discard(self, write: str) -> None:
        """For a write to a view that the controller has lost in an upgrade."""
        self.results[write] = NOTHING_TO_AWAIT

    @staticmethod
    def to_forget(cached: Resource | None) -> Expectation:
        """What to wait for after a live read has found no object, given the key's cached one."""
        return Expectation(DELETED, identity(cached)) if cached else NOTHING_TO_AWAIT

    def to_show(self, view: View, live: Head) -> Expectation:
        """What to wait for until the cache shows this version of an object.

        If the view's watch leaves the object out, it would never show, so that is nothing.
        """
        metadata = live.metadata
        is_watched = (
            view.selector.matches(metadata.labels)
            and view.source.name in ("", metadata.name)
            and view.mapping.place(self._cluster)[1] in ("", metadata.namespace)
            and (not view.is_split or metadata.namespace in view.namespaces)
        )
        return awaiting(metadata.resource_version if is_watched else "")
