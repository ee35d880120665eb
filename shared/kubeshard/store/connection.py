"""The way to Redis for everything else: it runs scripts and commands on the right server."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

import msgpack
from redis.exceptions import NoScriptError, OutOfMemoryError

from kubeshard.errors import RedisUnavailable, SetupError
from kubeshard.key import SEPARATOR
from kubeshard.store import keys, partitions, redis_errors
from kubeshard.store.keys import Area
from kubeshard.store.node import RUN_ID, Command, Node
from kubeshard.store.requirements import check_server
from kubeshard.store.rq_adapter.client import rq_client
from kubeshard.store.rq_adapter.courier import Courier
from kubeshard.store.scripts import Bundle, Script, bundle
from kubeshard.store.topology import Topology
from kubeshard.store.url import describe
from kubeshard.store.wake_up import WakeUps

T = TypeVar("T")

_OPEN = Script("open", runs_when_full=True)
_TROUBLE_LASTS = 2


class Store:
    """Safe to share between threads. Building one contacts nothing.

    Any store reaches the fleet's keys. For a partition's keys, use the store that `of` returns.
    """

    def __init__(self, url: str, shard_count: int, topology: Topology | None = None) -> None:
        self.topology = topology or Topology(url)
        self.client = rq_client(url, self.topology)
        self.url = url
        self.address = describe(url)
        self.shard_count = shard_count
        self.prefix = partitions.SINGLE
        self._slot = partitions.FLEET_SLOT
        # The stores of the partitions are copies of this one, and share what follows.
        self.courier = Courier(self.client)
        self.wake_ups = WakeUps(self.topology)
        self._partitions: dict[str, Self] = {}
        self._troubles: dict[int, tuple[float, RedisUnavailable]] = {}

    @classmethod
    def as_found(cls, url: str) -> Self:
        """For commands such as `status`, which use the shard count that Redis already has."""
        (store := cls(url, 0)).find_shard_count()
        return store

    def find_shard_count(self) -> None:
        found, outages = self.ask_each(
            self.partitions(), lambda each: each.command("HGET", each.key(keys.META), "shards")
        )
        count = next(filter(None, found.values()), None)
        if outages and not count:
            raise outages[0]
        if not count:
            raise SetupError(
                f"no producer or worker has used Redis at {self.address}: "
                "start one, or correct KUBESHARD_REDIS_URL"
            )
        for each in (self, *self.partitions()):
            each.shard_count = int(count)

    def check(self, *, unused: bool = False) -> None:
        """Refuses a server that cannot keep the guarantees.

        Pass `unused` if you have just started this server yourself. Workers then need not wait
        for leases that an earlier server may have given out.
        """
        checked: set[Node] = set()

        def check_node(store: Store) -> None:
            try:
                if (node := self.topology.node(store._slot)) not in checked:
                    check_server(node, self.address)
                    checked.add(node)
            except redis_errors.ANY_ERROR as error:
                refusal = redis_errors.refusal_at_start(error, self.address)
                raise refusal or self._explain(error) from None

        def open_partition(store: Store) -> None:
            check_node(store)
            store.run(_OPEN, unused=unused)

        check_node(self)
        # A process can start, and serve the other clusters, while one of several primaries is away.
        opened, outages = self.ask_each(self.partitions(), open_partition)
        if not opened:
            raise outages[0]

    @property
    def is_partitioned(self) -> bool:
        """Whether this is a Redis Cluster. It contacts Redis if no call has yet."""
        try:
            return self.topology.is_cluster
        except redis_errors.ANY_ERROR as error:
            raise self._explain(error) from None

    @property
    def trouble(self) -> RedisUnavailable | None:
        """Set while even small calls find Redis full, or a primary of a Cluster is away."""
        recent = time.monotonic() - _TROUBLE_LASTS
        return next((error for at, error in self._troubles.copy().values() if at > recent), None)

    def of(self, name: str) -> Self:
        """The store for one cluster's partition.

        `name` is the cluster, or a key, subqueue, view or watch of it.
        """
        if not self.is_partitioned:
            return self
        return self.partition(partitions.prefix_of(name.partition(SEPARATOR)[0]))

    def partition(self, prefix: str) -> Self:
        if prefix not in self._partitions:
            bound = copy.copy(self)
            bound.prefix, bound._slot = prefix, partitions.slot_of(prefix)
            self._partitions.setdefault(prefix, bound)
        return self._partitions[prefix]

    def partitions(self) -> list[Self]:
        return list(map(self.partition, partitions.prefixes())) if self.is_partitioned else [self]

    def by_partition(self, names: Iterable[str]) -> dict[Self, list[str]]:
        """Groups names of the kinds that `of` takes."""
        groups: dict[Self, list[str]] = {}
        for name in names:
            groups.setdefault(self.of(name), []).append(name)
        return groups

    def ask_all(self, ask: Callable[[Self], T]) -> tuple[list[T], list[RedisUnavailable]]:
        """Like `ask_each`, for the partitions that hold clusters. It raises if none answers."""
        if not self.is_partitioned:
            return [ask(self)], []
        answers, outages = self.ask_each(
            self.partitions(),
            lambda each: [ask(each)] if each.command("EXISTS", each.key(keys.SCOPES)) else [],
        )
        if not answers:
            raise outages[0]
        return [answer for found in answers.values() for answer in found], outages

    def node(self) -> Node | None:
        """The server that has this store's partition, if any does."""
        with contextlib.suppress(*redis_errors.ANY_ERROR):
            return self.topology.node(self._slot)
        return None

    def ask_each(
        self, stores: Iterable[Self], ask: Callable[[Self], T]
    ) -> tuple[dict[Self, T], list[RedisUnavailable]]:
        """Returns the answers, and the errors of the partitions that gave none.

        A server that is silent is tried only once, since each try takes seconds.
        """
        answers, outages = {}, []
        away: set[Node | None] = set()
        for each in stores:
            if away and each.node() in away:
                continue
            try:
                answers[each] = ask(each)
            except RedisUnavailable as outage:
                outages.append(outage)
                if isinstance(outage, redis_errors.Silence):
                    away.add(each.node())
        return answers, outages

    def key(self, declared: keys.RedisKey, *parts: object) -> str:
        """The name of a Redis key, in this store's partition if it is a partition's key."""
        if declared.area is Area.PARTITION:
            self._require_partition()
        return declared.name(*parts, partition=self.prefix)

    def run(self, script: Script, **args: object) -> Any:
        """The script finds the keyword arguments in `runtime.args`."""
        return self.run_with(script, args)[0]

    def run_with(self, script: Script, args: dict[str, object], *commands: Command) -> list[Any]:
        """Runs the script and then the commands in one transaction. Returns all their results."""
        # Redis's MessagePack reader knows no binary type.
        packed, lua = msgpack.packb(args, use_bin_type=False), bundle(script.module)
        if lua.area is Area.PARTITION:
            self._require_partition()
            prefix, slot = self.prefix, self._slot
        else:
            prefix, slot = lua.area.value, partitions.FLEET_SLOT
        arguments = (1, prefix, packed, self.shard_count)
        try:
            try:
                replies = self._evaluate(slot, lua, (*arguments, "", RUN_ID), commands)
                if self._troubles:
                    self._troubles.pop(slot, None)
            except OutOfMemoryError:
                if not script.runs_when_full:
                    raise
                self._troubles[slot] = time.monotonic(), redis_errors.full(self.address)
                lua = bundle(script.module, when_full=True)
                replies = self._evaluate(slot, lua, (*arguments, "full", RUN_ID), ())
        except redis_errors.ANY_ERROR as error:
            problem = self._explain(error, lua)
            if self._partitions and isinstance(problem, RedisUnavailable):
                self._troubles[slot] = time.monotonic(), problem
            raise problem from None
        replies[0], notices = replies[0]
        if notices:
            if prefix != partitions.SINGLE:
                notices = self.wake_ups.send(prefix, notices)
            self.courier.add(notices)
        return replies

    def command(self, *words: object) -> Any:
        """The second word, if there is one, must be a key."""
        slot = partitions.slot_of(str(words[1])) if words[1:] else partitions.FLEET_SLOT
        try:
            return self.topology.send(slot, [words])[0]
        except redis_errors.ANY_ERROR as error:
            raise self._explain(error) from None

    def _evaluate(
        self, slot: int, lua: Bundle, arguments: Command, commands: tuple[Command, ...]
    ) -> list[Any]:
        try:
            return self.topology.send(slot, [("EVALSHA", lua.digest, *arguments), *commands])
        except NoScriptError:
            return self.topology.send(slot, [("EVAL", lua.source, *arguments), *commands])

    def _require_partition(self) -> None:
        if self.prefix == partitions.SINGLE and self.is_partitioned:
            raise TypeError("a partition's keys are reached through `store.of(cluster)`")

    def _explain(self, error: Exception, lua: Bundle | None = None) -> Exception:
        return redis_errors.translate(error, self.address, self.shard_count, lua)
