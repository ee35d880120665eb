"""Reads what is remembered of a key's earlier passes."""

from kubeshard.key import Key, scoped
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.messages import unpack
from kubeshard.store.workqueue.messages import LastPass


def last_error(store: Store, key: Key) -> str:
    passes = keys.LAST_PASSES.name(scoped(key.cluster, key.controller))
    stored = store.command("HGET", passes, key.name)
    return unpack(LastPass, stored).error if stored else ""


def is_failing(store: Store, key: Key) -> bool:
    return bool(store.command("HEXISTS", keys.FAILURES.name(), key.stored))
