"""Which partition holds each Kubernetes cluster.

A partition is a group of Redis keys with one hash tag, so Redis Cluster keeps it on one primary. A
single primary has one partition. A Redis Cluster has 64, whose slots are evenly spaced, so every
primary gets about the same number. The name of a Kubernetes cluster alone decides its partition.
So all processes agree without asking each other, also after Redis has lost its data. Changing any
of this needs a new format.
"""

from functools import cache
from itertools import count

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from kubeshard.store.keys import Area

SINGLE = Area.PARTITION.value
"""The prefix of a single primary's partition."""

PARTITIONS = 64
_SLOTS_APART = REDIS_CLUSTER_HASH_SLOTS // PARTITIONS


def slot_of(key: str) -> int:
    return key_slot(key.encode())


@cache
def prefixes() -> list[str]:
    """Of a Redis Cluster's partitions. Each has the first tag whose slot is in its range."""
    found: dict[int, str] = {}
    for number in count():
        prefix = SINGLE.replace("{0}", f"{{p{number}}}")
        found.setdefault(slot_of(prefix) // _SLOTS_APART, prefix)
        if len(found) == PARTITIONS:
            break
    return [found[index] for index in range(PARTITIONS)]


def prefix_of(cluster: str) -> str:
    """Redis's own checksum is used, since it spreads numbered names almost evenly."""
    return prefixes()[slot_of(cluster) // _SLOTS_APART]
