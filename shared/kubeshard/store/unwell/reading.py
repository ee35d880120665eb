"""Reads the index of unwell keys. Times are in seconds since 1970, by Redis's clock."""

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.messages import decode, unpack
from kubeshard.store.scripts import Script
from kubeshard.store.unwell.messages import CauseInSubqueue, CausesPage, Example, FiledKey

_READ_CAUSES = Script("unwell.read_causes", runs_when_full=True)
_READ_KEYS = Script("unwell.read_keys", runs_when_full=True)
_KEYS_AT_ONCE = 50


class Cause(msgspec.Struct):
    """The keys of one controller that are unwell for the same reason, in any cluster."""

    controller: str
    id: str
    state: str
    text: str
    """Empty for the keys whose causes were too many to keep apart."""
    keys: int
    since: float
    clusters: dict[str, int]
    """How many of the keys each has."""


class UnwellKey(msgspec.Struct):
    key: Key
    cause: str
    """Its id."""
    since: float
    passes: int
    """How many have ended badly since then."""
    error: str
    retry_at: float | None


def causes(store: Store, cluster: str = "") -> list[Cause]:
    """Those with the most keys first. Partitions whose primary is away are left out."""
    parts = [_causes_in(store.of(cluster))] if cluster else store.ask_all(_causes_in)[0]
    merged: dict[tuple[str, str], Cause] = {}
    for each in sorted(chain.from_iterable(parts)):
        its_cluster, controller = each.subqueue.split(SEPARATOR)
        if cluster in ("", its_cluster):
            since = each.since / 1000
            first = Cause(controller, each.cause, each.state, each.text, 0, since, {})
            cause = merged.setdefault((controller, each.cause), first)
            cause.clusters[its_cluster] = each.keys
            cause.keys += each.keys
            cause.since = min(cause.since, since)
    return sorted(merged.values(), key=lambda each: (-each.keys, each.controller, each.id))


def _causes_in(partition: Store) -> list[CauseInSubqueue]:
    found: dict[tuple[str, str], CauseInSubqueue] = {}
    cursor = "0"
    while True:
        cursor, page = decode(CausesPage, partition.run(_READ_CAUSES, cursor=cursor))
        found |= {(each.subqueue, each.cause): each for each in page}  # a scan may repeat some
        if cursor == "0":
            return list(found.values())


def keys_of(store: Store, cause: Cause, skip: int, most: int) -> list[UnwellKey]:
    """A page of its keys: cluster by cluster, and within each the longest unwell first."""
    found: list[UnwellKey] = []
    for cluster, count in cause.clusters.items():
        if skip < count and len(found) < most:
            ranks = {"first": skip, "last": skip + most - len(found) - 1}
            found += _read_keys(store, cluster, cause.controller, cause=cause.id, **ranks)
        skip = max(0, skip - count)
    return found


def all_keys_of(store: Store, cause: Cause) -> Iterator[list[Key]]:
    """In small batches. It misses no key although others recover meanwhile."""
    for cluster in cause.clusters:
        partition, cursor = store.of(cluster), b"0"
        its_keys = partition.key(keys.KEYS_OF_CAUSE, scoped(cluster, cause.controller), cause.id)
        while True:
            cursor, found = partition.command("ZSCAN", its_keys, cursor, "COUNT", _KEYS_AT_ONCE)
            yield [Key(cluster, cause.controller, name.decode()) for name in found[::2]]
            if cursor == b"0":
                break


def unwell_among(store: Store, wanted: Iterable[Key]) -> dict[Key, UnwellKey]:
    names: dict[tuple[str, str], list[str]] = {}
    for key in wanted:
        names.setdefault((key.cluster, key.controller), []).append(key.name)
    found = (_read_keys(store, *subqueue, names=group) for subqueue, group in names.items())
    return {each.key: each for each in chain.from_iterable(found)}


def example_of(store: Store, unwell: UnwellKey) -> Example | None:
    """A traceback of the key's cause. Only one is kept, and it may be that of another key."""
    cluster, controller, _ = unwell.key
    examples = store.of(cluster).key(keys.EXAMPLES, scoped(cluster, controller))
    stored = store.command("HGET", examples, unwell.cause)
    return unpack(Example, stored) if stored else None


def _read_keys(store: Store, cluster: str, controller: str, **which: object) -> list[UnwellKey]:
    reply = store.of(cluster).run(_READ_KEYS, subqueue=scoped(cluster, controller), **which)
    return [
        UnwellKey(
            key=Key(cluster, controller, each.name),
            cause=each.filed.cause,
            since=each.filed.since / 1000,
            passes=each.filed.passes,
            error=each.error,
            retry_at=each.retry_at and each.retry_at / 1000,
        )
        for each in decode(list[FiledKey], reply)
    ]
