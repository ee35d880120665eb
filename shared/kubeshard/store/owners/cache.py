"""Reads cached chains of owners, and keeps the API servers' replies about other kinds of owner."""

import random
from typing import Any

from kubeshard.settings import Settings
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode
from kubeshard.store.owners.messages import (
    ABANDON,
    CLAIM_DUE,
    GET,
    INSERT,
    REFRESH,
    DueReply,
    Link,
    Lookup,
)
from kubeshard.store.scripts import Script

_READ_CHAIN, _REPLIES = Script("owners.read_chain"), Script("owners.replies")
_ERROR_LASTS = 60
_RETRY_REFRESH_AFTER = 30


class OwnerCache:
    """A reply is cached under an `entry`, which names the request. Its value is opaque here.

    A `subscriber` is a key that is to run again when what it has read changes.
    """

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._refresh = settings.owner_refresh
        self._jitter = settings.owner_jitter if settings.owner_jitter > 0 else 1
        self._lifetime_ms = max(1, round(1000 * settings.owner_lifetime))

    def read_chain(
        self, cluster: str, views: bytes, start: tuple[str, str, str], most: int, subscriber: str
    ) -> list[Link]:
        """`views` is a packed map from kinds to `SharedView`. `start` is kind, namespace, name."""
        kind, namespace, name = start
        reply = self._store.of(cluster).run(
            _READ_CHAIN,
            cluster=cluster,
            views=views,
            kind=kind,
            namespace=namespace,
            name=name,
            most=most,
            subscriber=subscriber,
        )
        return decode(list[Link], reply)

    def get(self, cluster: str, entry: str, subscriber: str, lock_for: float) -> Lookup:
        """If there is no value, one caller is told to ask for it. It has `lock_for` seconds."""
        lock_ms = round(1000 * lock_for)
        return decode(
            Lookup, self._run(GET, cluster, entry, subscriber=subscriber, lock_ms=lock_ms)
        )

    def insert(self, cluster: str, entry: str, value: bytes, *, is_error: bool) -> bytes:
        """The first to insert wins, and everyone gets that value back."""
        winner: bytes = self._run(INSERT, cluster, entry, **self._stored(value, is_error))
        return winner

    def abandon(self, cluster: str, entry: str) -> None:
        """Lets another caller ask at once, as this one could not get a reply."""
        self._run(ABANDON, cluster, entry)

    def claim_due(self, cluster: str) -> DueReply | None:
        """Gives each due entry to one caller. It is due again soon unless `refresh` is called."""
        reply = self._run(CLAIM_DUE, cluster, None, retry_ms=1000 * _RETRY_REFRESH_AFTER)
        return decode(DueReply, reply) if reply else None

    def refresh(self, cluster: str, entry: str, value: bytes, *, is_error: bool) -> None:
        """It does not bring back an entry that has expired meanwhile."""
        self._run(REFRESH, cluster, entry, **self._stored(value, is_error))

    def _stored(self, value: bytes, is_error: bool) -> dict[str, object]:
        due_in = _ERROR_LASTS if is_error else self._refresh * (1 + random.random() * self._jitter)
        return {"value": value, "is_error": is_error, "due_in_ms": round(1000 * due_in)}

    def _run(self, action: str, cluster: str, entry: str | None, **args: object) -> Any:
        return self._store.of(cluster).run(
            _REPLIES,
            action=action,
            cluster=cluster,
            entry=entry,
            lifetime_ms=self._lifetime_ms,
            **args,
        )
