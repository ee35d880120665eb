"""Reads what is remembered of a key's earlier passes."""

from kubeshard.key import Key, scoped
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.messages import unpack
from kubeshard.store.workqueue.messages import LastPass


def last_error(store: Store, key: Key) -> str:
    store = store.of(key.cluster)
    passes = store.key(keys.LAST_PASSES, scoped(key.cluster, key.controller))
    stored = store.command("HGET", passes, key.name)
    return unpack(LastPass, stored).error if stored else ""


def is_failing(store: Store, key: Key) -> bool:
    store = store.of(key.cluster)
    return bool(store.command("HEXISTS", store.key(keys.FAILURES), key.stored))
