"""Adds up pods' resource requests or limits, by the rules that Kubernetes uses."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import msgspec

from kubeshard import Fields, Quantity, field
from kubeshard_workers.controllers.amounts import Amounts, add_times, larger, plus

Measure = Literal["requests", "limits"]

_LARGEST_REMEMBERED = 4096  # bytes; larger specs are not memoised, to bound the memory used


class Resources(Fields, omit_defaults=True):
    requests: dict[str, str] | None = None
    limits: dict[str, str] | None = None


class Container(Fields):
    resources: Resources = field(default_factory=Resources)


class InitContainer(Container):
    restart_policy: str = ""


class PodSpec(Fields, omit_defaults=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[InitContainer, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] | None = None


def total_size(specs: Iterable[PodSpec], measure: Measure) -> Amounts:
    # Replicas have identical specs, so each distinct spec is computed only once.
    total: Amounts = {}
    for spec, count in Counter(map(msgspec.msgpack.encode, specs)).items():
        size = _remembered_size if len(spec) <= _LARGEST_REMEMBERED else _size
        add_times(total, size(spec, measure), count)
    return total


def _size(encoded: bytes, measure: Measure) -> Amounts:
    spec = msgspec.msgpack.decode(encoded, type=PodSpec)
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        with_sidecars = plus(sidecars, getattr(container.resources, measure))
        if container.restart_policy == "Always":
            sidecars = with_sidecars
        else:
            peak = larger(peak, with_sidecars)
    steady = sidecars
    for each in spec.containers:
        steady = plus(steady, getattr(each.resources, measure))
    base = larger(steady, peak)
    for name, text in (getattr(spec.resources, measure, None) or {}).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            base[name] = Quantity.parse(text)
    overhead = spec.overhead or {}
    if measure == "limits":  # overhead is added only to resources that have a limit
        overhead = {name: text for name, text in overhead.items() if name in base}
    return plus(base, overhead)


_remembered_size = lru_cache(maxsize=1024)(_size)
