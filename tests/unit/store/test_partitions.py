from collections import Counter

import pytest

from kubeshard.store.partitions import prefix_of, prefixes, slot_of


def spread(names, primaries):
    counts = Counter(slot_of(name) * primaries // 16384 for name in names)
    return [counts[index] for index in range(primaries)]


@pytest.mark.parametrize("primaries", [3, 5, 8, 16])
def test_every_primary_gets_about_as_many_partitions(primaries):
    counts = spread(prefixes(), primaries)
    assert max(counts) - min(counts) <= 2


@pytest.mark.parametrize("pattern", ["cluster-{}", "edge{:03}", "k8s-{}.eu.example.com", "{}"])
@pytest.mark.parametrize(("clusters", "primaries"), [(12, 3), (100, 5), (1000, 8)])
def test_numbered_clusters_are_spread_evenly(pattern, clusters, primaries):
    counts = spread((prefix_of(pattern.format(n)) for n in range(clusters)), primaries)
    assert max(counts) <= 1.25 * clusters / primaries


def test_a_name_always_has_the_same_partition():
    """Processes that disagreed would both lease a key. Changing these needs a new format."""
    assert [prefix_of(name) for name in ("east", "west", "edge-7")] == [
        "kubeshard:2:{p173}:",
        "kubeshard:2:{p68}:",
        "kubeshard:2:{p179}:",
    ]
