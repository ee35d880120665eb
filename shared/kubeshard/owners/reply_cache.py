"""Caches scale and metadata replies in Redis, so that all workers share one request for each."""

import time

import msgspec
from prometheus_client import Counter

from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube.cluster import Cluster
from kubeshard.owners.reader import TIMEOUT, Reply, ask
from kubeshard.store.owners.cache import OwnerCache

_READS = Counter("kubeshard_owner_cache_reads", "Reads of scale and metadata replies.", ["result"])
_HITS, _MISSES = _READS.labels("hit"), _READS.labels("miss")
_decode = msgspec.msgpack.Decoder(Reply).decode


class ReplyCache:
    """An entry is named `<what> <path>`. A read extends its lifetime, and a refresh updates it."""

    def __init__(self, cache: OwnerCache) -> None:
        self._cache = cache

    def get(self, cluster: Cluster, entry: str, subscriber: str = "") -> Reply:
        # While another worker asks for the same reply, this one waits. It takes over if that one
        # fails, and gives up when its own request would have timed out too.
        pause, give_up_at = 0.002, time.monotonic() + 2 * TIMEOUT
        while not (found := self._cache.get(cluster.name, entry, subscriber, TIMEOUT + 1)).must_ask:
            if found.value:
                _HITS.inc()
                return _decode(found.value)
            if time.monotonic() > give_up_at:
                raise cluster.unavailable(TimeoutError("another worker's request is still out"))
            time.sleep(pause := min(0.1, 2 * pause))
        _MISSES.inc()
        try:
            value, is_error = _ask(cluster, entry)
        except BaseException:
            self._cache.abandon(cluster.name, entry)
            raise
        return _decode(self._cache.insert(cluster.name, entry, value, is_error=is_error))

    def refresh_due(self, cluster: Cluster) -> None:
        """If a refresh fails, the entry keeps its value until it is tried again."""
        while due := self._cache.claim_due(cluster.name):
            if due.needs_refresh:
                try:
                    value, is_error = _ask(cluster, due.entry)
                except (ApiError, msgspec.DecodeError):
                    continue
                except ClusterUnavailable:
                    return
                self._cache.refresh(cluster.name, due.entry, value, is_error=is_error)


def _ask(cluster: Cluster, entry: str) -> tuple[bytes, bool]:
    """The packed reply, and whether it is a 403 or 404."""
    what, path, *_ = entry.split(" ")
    reply = ask(cluster, what, path)
    return msgspec.msgpack.encode(reply), reply.code in (403, 404)
