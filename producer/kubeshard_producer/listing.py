"""Lists a collection, from the API server's watch cache if that is known to be new enough.

A list that names no version is as new as etcd. Kubernetes 1.31 and later answer it from the cache
if etcd can confirm that the cache is current, which takes etcd 3.4.31 or 3.5.13. Otherwise they
read and decode every object of the kind from etcd, even if a selector matches only a few.

A list that names a version is answered from the cache, which may lag without limit. So it is used
only if the caller knows the newest version that anyone has seen, and no pass writes the kind. After
Redis has lost its data nobody knows that version, and the list names none.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import msgspec

from kubeshard.errors import ApiError
from kubeshard.kube.cluster import Cluster, Page
from kubeshard.kube.discovery import APIResource
from kubeshard.kube.transport import AnswerTooLarge
from kubeshard.store.cache.writer import MOST_OBJECTS
from kubeshard_producer.restore_check import server_version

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

        The snapshot is no older than `seen`, the newest version of this kind that the caller has
        handed on. If that is no version, or passes may have `written` the kind, the snapshot shows
        every write that was answered before the iteration began.
        """
        self._cluster = cluster
        self._collection = api_resource.collection(namespace)
        self._selectors = selectors
        self._accept = accept
        self._seen = "" if written else seen
        self._server_version = partial(
            server_version, cluster, api_resource, namespace, selectors.get("fieldSelector", "")
        )
        self.version = ""
        """The resourceVersion of the snapshot, from which a watch can go on."""

    def __iter__(self) -> Iterator[list[msgspec.Raw]]:
        # If a 429 holds this kind back, raise now and let the caller wait. Waiting here would
        # occupy one of the cluster's few slots for listing, which other kinds need.
        self._cluster.traffic.await_kind(self._collection, deadline=0)
        pages = self._pages()
        # The server prepares the next page while this one is stored.
        with ThreadPoolExecutor(1) as fetcher:
            upcoming = fetcher.submit(next, pages, None)
            while page := upcoming.result():
                upcoming = fetcher.submit(next, pages, None)
                self.version = page.metadata.resource_version
                yield from _batches(page.items or [])

    def _pages(self) -> Iterator[Page]:
        first, rest = self._begin_in_cache() or (deque(), self._list({}))
        while first:
            yield first.popleft()
        yield from rest

    def _begin_in_cache(self) -> tuple[deque[Page], Iterator[Page]] | None:
        """The first pages and the rest, or None if the cache will not do."""
        if not self._seen.isdecimal():
            return None
        try:
            # Ask first, since the server waits three seconds for a cache that is behind. With an
            # old etcd, the cache of a kind stays behind until one of its objects changes.
            cached = self._server_version(_not_older_than("1"))
            # A cache that is ahead of etcd dates from before a restore.
            if not (_in_order(self._seen, cached) and _in_order(cached, self._server_version({}))):
                return None
            pages = self._list(_not_older_than(self._seen))
            # Before Kubernetes 1.34 the second page comes from etcd, which may have compacted the
            # cache's version away. That has to show while it is still possible to start over.
            first = deque(islice(pages, 2))
        except AnswerTooLarge:
            return None
        except ApiError as error:  # an aggregated API may refuse these parameters in any way
            if error.code == 429:
                raise
            return None
        return (first, pages) if _in_order(self._seen, first[0].metadata.resource_version) else None

    def _list(self, freshness: dict[str, str]) -> Iterator[Page]:
        return self._cluster.pages(self._collection, self._selectors, self._accept, first=freshness)


def _not_older_than(version: str) -> dict[str, str]:
    """Never pass "0": the server then ignores `limit`, and sends all objects in one answer."""
    return {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}


def _in_order(older: str, newer: str) -> bool:
    return older.isdecimal() and newer.isdecimal() and int(older) <= int(newer)


def _batches(items: list[msgspec.Raw]) -> Iterator[list[msgspec.Raw]]:
    """Bounded in bytes as well, since a view may keep whole objects."""
    start = size = 0
    for end, item in enumerate(items, 1):
        size += len(item)
        if size >= _MOST_BYTES or end - start == MOST_OBJECTS or end == len(items):
            yield items[start:end]
            start, size = end, 0
