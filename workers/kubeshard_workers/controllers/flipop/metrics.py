"""flipop's metrics. They are built from the keys' records, so they vanish with their resource."""

from collections.abc import Iterable, Mapping

from prometheus_client import Metric

from kubeshard import Key
from kubeshard_workers.controllers.flipop.calls import BUCKETS
from kubeshard_workers.controllers.flipop.pool_state import PoolState
from kubeshard_workers.controllers.flipop.record_set import RecordSetState

_POOL = "flipop_floatingippoolcontroller_"
# The client library would append `_total` to a counter's name, so two of them go untyped.
_POOL_FAMILIES = {
    "node_status": ("gauge", "Nodes that wait for an address, and addresses that are held."),
    "ip_assignments": ("unknown", "Assignments that were accepted."),
    "ip_assignment_errors": ("unknown", "Assignments that failed."),
    "ip_node": ("gauge", "1 for the holder of each address."),
    "ip_state": ("gauge", "1 for the state of each address."),
    "unfulfilled_ips": ("gauge", "Desired addresses that the pool lacks."),
}


def of_pools(pools: dict[Key, PoolState]) -> Iterable[Metric]:
    families = {
        name: Metric(_POOL + name, meaning, kind)
        for name, (kind, meaning) in _POOL_FAMILIES.items()
    }
    for key, pool in pools.items():
        held = {ip: each for ip, each in pool.addresses.items() if each.holder}
        samples: list[tuple[str, dict[str, str], int]] = [
            ("node_status", {"status": "available"}, len(pool.waiting())),
            ("node_status", {"status": "assigned"}, len(held)),
            ("unfulfilled_ips", {}, max(0, pool.desired - len(pool.addresses))),
            *(("ip_state", {"ip": ip, "state": "disabled"}, 1) for ip in pool.spare),
        ]
        for ip, each in pool.addresses.items():
            samples.append(("ip_assignments", {"ip": ip}, each.assignments))
            samples.append(("ip_assignment_errors", {"ip": ip}, each.failures))
            if each.state:
                samples.append(("ip_state", {"ip": ip, "state": each.state}, 1))
        for ip, each in held.items():
            holder = {"ip": ip, "provider_id": each.holder, "node": pool.node_of(each)}
            samples.append(("ip_node", holder, 1))
        for name, labels, value in samples:
            families[name].add_sample(_POOL + name, _labels(key, pool) | labels, value)
    return [*families.values(), *_of_calls("FloatingIPPool", pools)]


def of_record_sets(record_sets: dict[Key, RecordSetState]) -> Iterable[Metric]:
    family = Metric("flipop_nodednsrecordset_records", "Addresses in the wanted set.", "gauge")
    for key, state in record_sets.items():
        family.add_sample(family.name, _labels(key, state), len(state.publisher.ips))
    return [family, *_of_calls("NodeDNSRecordSet", record_sets)]


def _of_calls(kind: str, states: Mapping[Key, PoolState | RecordSetState]) -> Iterable[Metric]:
    count = Metric("flipop_providers_calls", "Calls to providers.", "counter")
    time = Metric("flipop_providers_call_duration_seconds", "Time in such a call.", "histogram")
    for key, state in states.items():
        for provider, tallies in state.calls.items():
            for call, tally in tallies.items():
                labels = _labels(key, state) | {"provider": provider, "call": call, "kind": kind}
                del labels["dns"]
                total = tally.within[-1]
                for outcome, calls in (("success", total - tally.errors), ("error", tally.errors)):
                    count.add_sample(f"{count.name}_total", labels | {"outcome": outcome}, calls)
                for limit, calls in zip(BUCKETS, tally.within, strict=True):
                    time.add_sample(
                        f"{time.name}_bucket",
                        labels | {"le": f"{limit:g}".replace("inf", "+Inf")},
                        calls,
                    )
                time.add_sample(f"{time.name}_count", labels, total)
                time.add_sample(f"{time.name}_sum", labels, tally.seconds)
    return count, time


def _labels(key: Key, state: PoolState | RecordSetState) -> dict[str, str]:
    namespace, _, name = key.name.partition("/")
    about = {"cluster": key.cluster, "namespace": namespace, "name": name}
    return about | {"provider": state.provider, "dns": state.claims.fqdn}
