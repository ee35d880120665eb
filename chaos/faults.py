"""The faults. Each is a generator that yields the seconds until its next step."""

import contextlib
import heapq
import itertools
import random
import signal
import time
from functools import partial
from typing import NamedTuple

from chaos.checker import STUCK_AFTER
from chaos.load import MOST_ADDRESSES
from chaos.redis_cluster import FLEET
from chaos.rig import CLUSTERS, PROCESSES
from kubeshard.errors import KubeshardError
from kubeshard.store.timing import LEASE
from tests.support.cloud import BUY


def _end(rig, name, ending):
    child = rig.processes.pop(name)
    child.ended_by = ending if child.running else None
    rig.ended.append(child)
    child.process.send_signal(ending)
    while child.running:
        yield 0.1


def _replace(rig, name, ending):
    yield from _end(rig, name, ending)
    rig.launch(name)


def kill(rig, name):
    yield from _replace(rig, name, signal.SIGKILL)


def terminate(rig, name):
    yield from _replace(rig, name, signal.SIGTERM)


def pause(rig, name):
    rig.processes[name].process.send_signal(signal.SIGSTOP)
    yield LEASE + 3
    rig.processes[name].process.send_signal(signal.SIGCONT)


def pause_in_a_pass(rig, _):
    """Not in the schedules: a pause that cannot miss a pass with writes still to make."""
    (order := rig.orders / "stall").touch()
    while order.exists():
        yield 0.02
    while any(rig.orders.glob("stalled-*")):
        yield 0.02
    for child in rig.processes.values():
        child.process.send_signal(signal.SIGCONT)


def upgrade(rig, _):
    """Changes a view and adds a controller, one process at a time."""
    rig.version += 1
    yield from _roll(rig)


def deploy_new_code(rig, _):
    """Changes what a reconcile does and nothing else, so no kind is listed again."""
    rig.build += 1
    yield from _roll(rig)


def _roll(rig):
    for name in random.Random(rig.version + rig.build).sample(PROCESSES, len(PROCESSES)):
        yield from terminate(rig, name)
        yield 0.5


def _insist(action):
    """Until the API server, which may be restarting, takes it."""
    while True:
        try:
            return action()
        except KubeshardError as error:
            if getattr(error, "reason", "") in ("AlreadyExists", "NotFound"):
                return None
        yield 0.5


def key_kills_workers(rig, _):
    """It lasts until the key has been stuck for so long that `status` has to tell."""
    load, began, deaths = rig.loads[CLUSTERS[0]], time.time(), 0
    # Every cluster has a widget of that name, and the checker allows for the deaths of one key.
    (order := rig.orders / f"crash-{load.ns.name}").touch()
    yield from _insist(lambda: load.edit_widget("killer"))
    ends_at = time.time() + STUCK_AFTER + 5
    while time.time() < ends_at + 0.5:
        if time.time() > ends_at:
            order.unlink(missing_ok=True)
        yield 0.1
        for name, child in list(rig.processes.items()):
            if child.process.poll() == -signal.SIGKILL:
                child.ended_by, deaths = signal.SIGKILL, deaths + 1
                rig.ended.append(child)
                rig.launch(name)
    order.unlink(missing_ok=True)
    rig.crashes.append((began, time.time(), deaths))
    yield from _insist(lambda: load.edit_widget("killer"))


def worker_of_the_wrong_cluster(rig, name):
    """Each of its kubeconfigs leads to the other cluster."""
    rig.launch(name, clusters="swapped")
    yield 8
    yield from _end(rig, name, signal.SIGTERM)


def flush(rig, tenant):
    rig.redis.primary_of(tenant).client.flushall()
    yield 0


def flush_before_slow_lists(rig, tenant):
    """The workers resume while some views are whole and others are not."""
    for proxy in rig.proxies.values():
        proxy.hold(r"GET \S*/(pods|configmaps)\?.*limit=500")
    rig.redis.primary_of(tenant).client.flushall()
    yield LEASE + 3
    for proxy in rig.proxies.values():
        proxy.release()


def restart_empty(rig, _):
    rig.redis.restart()
    yield 0


def restart_from_snapshot(rig, _):
    snapshot = rig.redis.save()
    yield 3
    rig.redis.restart(snapshot)


def out_of_memory(rig, _):
    rig.redis.limit_memory(1)
    yield LEASE + 2
    rig.redis.limit_memory(0)


def fill_redis(rig, _):
    """A tenant's large objects fill Redis and are then deleted. Nothing else is done for it."""
    ns, names = rig.loads[CLUSTERS[1]].ns, [f"large-{n}" for n in range(20)]
    client = rig.redis.primary_of(CLUSTERS[1]).client
    rig.redis.limit_memory(limit := client.info()["used_memory"] + 6_000_000)
    for name in names:
        yield from _insist(partial(ns.widget, name, padding="x" * 500_000))
    yield 5
    for name in names:
        yield from _insist(partial(ns.delete, "widgets", name))
    give_up_at = time.time() + 45
    while client.info()["used_memory"] > limit - 2_000_000:
        if time.time() > give_up_at:
            rig.violations.append((time.time(), "Redis stayed full after its cause was deleted"))
            break
        yield 0.5
    rig.redis.limit_memory(0)


def fail_over_to_lagging_replica(rig, _):
    rig.redis.cut_replication()
    yield 2
    rig.redis.fail_over()


def two_primaries(rig, _):
    rig.redis.freeze_until_replaced()
    yield LEASE + 2
    rig.redis.demote()


def kill_primary(rig, tenant):
    yield from rig.redis.kill(tenant)


def freeze_primary(rig, tenant):
    yield from rig.redis.freeze(tenant)


def move_slot_key_by_key(rig, tenant):
    yield from rig.redis.move_key_by_key(tenant)


def move_slot_at_once(rig, tenant):
    yield from rig.redis.move_at_once(tenant)


def restart_api_server(rig, cluster):
    rig.servers[cluster].stop()
    yield 1
    rig.servers[cluster].start()


def compact_etcd(rig, _):
    rig.history.compact()
    yield 0


def silence(rig, cluster):
    rig.proxies[cluster].silence_open_connections()
    yield 0


def lagging_watch(rig, cluster):
    rig.proxies[cluster].hold(r"/pods\?watch")
    yield 4
    rig.proxies[cluster].release()


def lose_replies(rig, cluster):
    for _ in range(30):
        rig.proxies[cluster].lose_next_answer("^(POST|PUT|PATCH|DELETE)")
        yield 0.1


def answer_429(rig, cluster, status=429):
    rig.proxies[cluster].fail(".", status)
    yield 2
    rig.proxies[cluster].fail(None)


def answer_500(rig, cluster):
    yield from answer_429(rig, cluster, 500)


def answer_404(rig, cluster):
    """As a proxy does that has lost its route. It does not mean that any object is gone."""
    yield from answer_429(rig, cluster, 404)


def purchase_answered_late(rig, _):
    """The provider sells an address at once, and says so after the worker has stopped waiting."""
    rig.cloud.answer_late(BUY, 11)
    for load in rig.loads.values():
        with contextlib.suppress(KubeshardError):  # its API server is restarting
            load.grow_pool(MOST_ADDRESSES)
    yield 4
    rig.cloud.fail(BUY, None)


def reconcile_raises(rig, _, order="raise", seconds=2):
    (rig.orders / order).touch()
    yield seconds
    (rig.orders / order).unlink()


def reconcile_hangs(rig, _):
    yield from reconcile_raises(rig, _, "hang", 12)


_OF_A_PAIR = (restart_empty, restart_from_snapshot, fail_over_to_lagging_replica, two_primaries)
_OF_A_CLUSTER = (kill_primary, freeze_primary, move_slot_key_by_key, move_slot_at_once)
_FLUSHES = (flush, flush_before_slow_lists)
# A slot that moves loses nothing, but its partition cannot tell that from a failover.
LOSE_DATA = (*_FLUSHES, *_OF_A_PAIR, *_OF_A_CLUSTER)
_TENANTS = (*CLUSTERS, FLEET)
TARGETS = {
    **dict.fromkeys([kill, terminate, pause], PROCESSES),
    **dict.fromkeys([upgrade, deploy_new_code, key_kills_workers], ("everyone",)),
    **dict.fromkeys([*_FLUSHES, *_OF_A_PAIR, out_of_memory, fill_redis], ("redis",)),
    worker_of_the_wrong_cluster: ("worker-astray",),
    **dict.fromkeys(
        [restart_api_server, silence, lagging_watch, lose_replies, answer_429, answer_500], CLUSTERS
    ),
    answer_404: CLUSTERS,
    compact_etcd: ("etcd",),
    purchase_answered_late: ("cloud",),
    **dict.fromkeys([reconcile_raises, reconcile_hangs], ("witness",)),
}
CLUSTER_TARGETS = {
    **{fault: targets for fault, targets in TARGETS.items() if fault not in _OF_A_PAIR},
    **dict.fromkeys([*_FLUSHES, *_OF_A_CLUSTER], _TENANTS),
}
_BY_NAME = {fault.__name__: fault for fault in (*TARGETS, *_OF_A_CLUSTER, pause_in_a_pass)}


class Planned(NamedTuple):
    fault: str
    target: str
    after: float
    """Seconds since the one before it began. It also waits until its target is free."""


class Injected(NamedTuple):
    fault: str
    target: str
    began: float
    ended: float


def schedule(seed, count, *, on_cluster=False):
    chance, faults = random.Random(seed), CLUSTER_TARGETS if on_cluster else TARGETS
    weights = [
        3 if targets is PROCESSES else 2 if targets in (CLUSTERS, _TENANTS) else 1
        for targets in faults.values()
    ]
    return [
        Planned(fault.__name__, chance.choice(faults[fault]), chance.uniform(0.3, 3))
        for fault in chance.choices(list(faults), weights, k=count)
    ]


def inject(rig, plan, timeline):
    """Faults overlap unless they share a target. All run on this thread, as children must."""
    due, order, waiting, busy = [], itertools.count(), list(reversed(plan)), set()
    next_at = time.time()
    while waiting or due:
        if waiting and time.time() >= next_at + waiting[-1].after:
            fault, target, _ = waiting[-1]
            holds = set(PROCESSES) if target == "everyone" else {target}
            if _BY_NAME[fault] in LOSE_DATA:
                holds = {"redis"}
            if not holds & busy:
                waiting.pop()
                busy |= holds
                next_at = time.time()
                timeline.append(Injected(fault, target, next_at, float("inf")))
                steps = _BY_NAME[fault](rig, target)
                heapq.heappush(due, (0, next(order), steps, holds, len(timeline) - 1))
        if due and due[0][0] <= time.time():
            _, _, steps, holds, index = heapq.heappop(due)
            if (wait := next(steps, None)) is None:
                busy -= holds
                timeline[index] = timeline[index]._replace(ended=time.time())
            else:
                heapq.heappush(due, (time.time() + wait, next(order), steps, holds, index))
        else:
            time.sleep(0.02)
