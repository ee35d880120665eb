"""Scale and metadata replies in Redis, so that one request serves the whole installation."""

import random
import time
from typing import Any

import msgspec
from prometheus_client import Counter

from kubeshard.errors import ApiError, ClusterUnavailable
from kubeshard.kube.cluster import Cluster
from kubeshard.owners.reader import TIMEOUT, Reply, ask
from kubeshard.settings import Settings
from kubeshard.store.scripts import Store

_REFUSAL_LASTS = 60
_RETRY_REFRESH = 30

_READS = Counter("kubeshard_owner_cache_reads", "Reads of scale and metadata replies.", ["result"])
_HITS, _MISSES = _READS.labels("hit"), _READS.labels("miss")
_decode = msgspec.msgpack.Decoder(Reply).decode


class ReplyCache:
    """An entry is named `<what> <path>`. Reads keep it alive, and refreshes keep it current."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    def get(self, cluster: Cluster, entry: str, follower: str = "") -> Reply:
        # A waiter takes over if the asker fails, and gives up when it would have timed out itself.
        pause, give_up_at = 0.002, time.monotonic() + 2 * TIMEOUT
        while (found := self._run("get", cluster, entry, follower=follower)) == 0:
            if time.monotonic() > give_up_at:
                raise cluster.unavailable(TimeoutError("another worker's request is still out"))
            time.sleep(pause := min(0.1, 2 * pause))
        if isinstance(found, bytes):
            _HITS.inc()
            return _decode(found)
        _MISSES.inc()
        try:
            reply = _ask(cluster, entry)
        except BaseException:
            self._run("abandon", cluster, entry)
            raise
        return _decode(self._keep("insert", cluster, entry, reply))

    def refresh_due(self, cluster: Cluster) -> None:
        """Each due entry goes to one caller. A passing failure keeps its value until a retry."""
        while entry := self._run("claim", cluster, "", retry=_RETRY_REFRESH * 1000):
            if isinstance(entry, bytes):
                try:
                    self._keep("refresh", cluster, entry.decode(), _ask(cluster, entry.decode()))
                except (ApiError, msgspec.DecodeError):
                    continue
                except ClusterUnavailable:
                    return

    def _keep(self, action: str, cluster: Cluster, entry: str, reply: Reply) -> Any:
        settings = self._settings
        jitter = settings.owner_jitter if settings.owner_jitter > 0 else 1
        refused = reply.code in (403, 404)
        period = settings.owner_refresh * (1 + random.random() * jitter)
        return self._run(
            action,
            cluster,
            entry,
            value=msgspec.msgpack.encode(reply),
            refused=refused,
            due_in=round(1000 * (_REFUSAL_LASTS if refused else period)),
        )

    def _run(self, action: str, cluster: Cluster, entry: str, **args: object) -> Any:
        return self._store.run(
            "reply_cache",
            action=action,
            cluster=cluster.name,
            entry=entry,
            lifetime=max(1, round(1000 * self._settings.owner_lifetime)),
            patience=1000 * (TIMEOUT + 1),
            **args,
        )


def _ask(cluster: Cluster, entry: str) -> Reply:
    what, path, *_ = entry.split(" ")
    return ask(cluster, what, path)
