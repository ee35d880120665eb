"""Arithmetic on lists of resources, in which a missing entry is zero."""

from collections.abc import Mapping

from kubeshard import Quantity

Amounts = dict[str, Quantity]

ZERO = Quantity()


def plus(amounts: Amounts, requests: Mapping[str, str | float] | None) -> Amounts:
    return amounts | {
        name: amounts.get(name, ZERO) + Quantity.parse(text)
        for name, text in (requests or {}).items()
    }


def larger(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: max(one.get(name, amount), amount) for name, amount in other.items()}


def add_times(total: Amounts, amounts: Amounts, count: int) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, ZERO) + amount * count
