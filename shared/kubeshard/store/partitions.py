"""Which partition holds each Kubernetes cluster.

A partition is a group of Redis keys with one hash tag, so Redis Cluster keeps it on one primary. A
single primary has one partition. A Redis Cluster has 64, whose slots are evenly spaced, so every
primary gets about the same number. The name of a Kubernetes cluster alone decides its partition.
So all processes agree without asking each other, also after Redis has lost its data. Changing any
of this needs a new format.
"""

import re
from functools import cache, lru_cache
from itertools import count

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from kubeshard.store.keys import Area

SINGLE = Area.PARTITION.value
"""The prefix of a single primary's partition."""

PARTITIONS = 64
_SLOTS_APART = REDIS_CLUSTER_HASH_SLOTS // PARTITIONS
_GOLDEN_STEP = 10125
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")


def slot_of(key: str) -> int:
    return key_slot(key.encode())


FLEET_SLOT = slot_of(Area.FLEET.value)
"""The slot of all that spans clusters, RQ's keys included."""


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


@lru_cache(maxsize=4096)
def prefix_of(cluster: str) -> str:
    """A hash would leave some primaries with twice the clusters of others, in a small fleet.

    So names that differ only in their last number, as `edge-1` and `edge-2` do, are placed around
    the slots in steps of the golden ratio. That spreads them evenly over any number of primaries.
    """
    numbered = _LAST_NUMBER.fullmatch(cluster)
    before, number, after = numbered.groups() if numbered else (cluster, "0", "")
    slot = (slot_of(before + after) + int(number) * _GOLDEN_STEP) % REDIS_CLUSTER_HASH_SLOTS
    return prefixes()[slot // _SLOTS_APART]
