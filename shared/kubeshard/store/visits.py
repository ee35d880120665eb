"""Lets one thread call many partitions, without being held up by a primary that does not answer."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, NamedTuple, TypeVar

from kubeshard.errors import RedisUnavailable
from kubeshard.store.connection import Store
from kubeshard.store.node import Node
from kubeshard.store.partitions import PARTITIONS

T = TypeVar("T")

_PATIENCE = 0.25


class _Visit(NamedTuple, Generic[T]):
    partitions: list[Store]
    result: Future[tuple[dict[Store, T], list[RedisUnavailable]]]


class Visits(Generic[T]):
    """Each primary has at most one visit under way, which makes its partitions' calls in turn."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(PARTITIONS, "partitions")
        self._under_way: dict[Node | None, _Visit[T]] = {}
        self._failing: set[Node | None] = set()

    def is_free(self, partition: Store) -> bool:
        """Whether `make` would call this partition now."""
        under_way = self._under_way
        return not under_way or not (
            partition.node() in under_way
            or any(partition in each.partitions for each in under_way.values())
        )

    def make(self, calls: Mapping[Store, Callable[[], T]]) -> dict[Store, T | None]:
        """Returns the answers that have arrived, including late ones to earlier calls.

        An answer is None if the call has failed. `Store.trouble` then has the reason. This waits
        for a quarter of a second at most, and not at all for a primary whose last visit has failed.
        A single primary is simply called, and its errors are raised.
        """
        if not all(each.is_partitioned for each in calls):
            return {partition: call() for partition, call in calls.items()}
        by_node: defaultdict[Node | None, list[Store]] = defaultdict(list)
        for partition in filter(self.is_free, calls):
            by_node[partition.node()].append(partition)
        for node, group in by_node.items():
            result = self._threads.submit(group[0].ask_each, group, lambda each: calls[each]())
            self._under_way[node] = _Visit(group, result)
        wait([self._under_way[node].result for node in by_node.keys() - self._failing], _PATIENCE)
        answers: dict[Store, T | None] = {}
        for node in [node for node, each in self._under_way.items() if each.result.done()]:
            visit = self._under_way.pop(node)
            found, _ = visit.result.result()
            answers |= {each: found.get(each) for each in visit.partitions}
            (self._failing.discard if found else self._failing.add)(node)
        return answers
