"""Lists a collection, in batches that are small enough for one call to Redis."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from kubeshard.kube.cluster import Cluster
from kubeshard.kube.discovery import APIResource
from kubeshard.store.cache.writer import MOST_OBJECTS

_MOST_BYTES = 2 << 20


class Listing:
    """One snapshot of a collection. Iterate over it once, and then read `version`."""

    def __init__(
        self,
        cluster: Cluster,
        api_resource: APIResource,
        namespace: str,
        selectors: dict[str, str],
        accept: str,
        *,
        seen: str,
        written: bool,
    ) -> None:
        """`selectors` are the query's `labelSelector` and `fieldSelector`.

        The snapshot is no older than `seen`, the newest version of this kind that the caller knows
        of, if any. If passes may have `written` the kind, it also shows every write that was
        answered before the iteration began.
        """
        self._cluster = cluster
        self._collection = api_resource.collection(namespace)
        self._selectors = selectors
        self._accept = accept
        self._seen = seen
        self._written = written
        self.version = ""
        """The resourceVersion of the snapshot, from which a watch can go on."""

    def __iter__(self) -> Iterator[list[msgspec.Raw]]:
        # If a 429 holds this kind back, raise now and let the caller wait. Waiting here would
        # occupy one of the cluster's few slots for listing, which other kinds need.
        self._cluster.traffic.await_kind(self._collection, deadline=0)
        pages = self._cluster.pages(self._collection, self._selectors, self._accept)
        # The server prepares the next page while this one is stored.
        with ThreadPoolExecutor(1) as fetcher:
            upcoming = fetcher.submit(next, pages, None)
            while page := upcoming.result():
                upcoming = fetcher.submit(next, pages, None)
                self.version = page.metadata.resource_version
                yield from _batches(page.items or [])


def _batches(items: list[msgspec.Raw]) -> Iterator[list[msgspec.Raw]]:
    """Bounded in bytes as well, since a view may keep whole objects."""
    start = size = 0
    for end, item in enumerate(items, 1):
        size += len(item)
        if size >= _MOST_BYTES or end - start == MOST_OBJECTS or end == len(items):
            yield items[start:end]
            start, size = end, 0
