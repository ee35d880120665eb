"""Kubernetes quantities in exact arithmetic."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import Never

# Bit flags, so that a total remembers its terms' notations in whatever order they were added.
_DECIMAL, _BINARY, _EXPONENT = 1, 2, 4

_NANO = 10**9
_DECIMAL_SUFFIXES = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SYNTAX = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i)|[eE]([+-]?\d+)|([numkMGTPE]?))", re.ASCII
)
# Exact arithmetic on `1e999999999` would not end.
_MAX_LENGTH = 128
_MAX_EXPONENT = 1000


class Quantity:
    """Compared by value: `1Gi` equals `1073741824`. `Quantity()` is zero."""

    # It is no dataclass, since msgspec would then encode it as an object and not as text.
    __slots__ = ("_nanos", "_notations")

    def __init__(self, *given: Never) -> None:
        if given:
            raise TypeError(f"`Quantity()` takes no value: write `Quantity.parse({given[0]!r})`")
        self._nanos = self._notations = 0

    @staticmethod
    def _of(nanos: int, notations: int) -> "Quantity":
        made = Quantity()
        made._nanos, made._notations = nanos, notations
        return made

    @property
    def nanos(self) -> int:
        return self._nanos

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str | float) -> "Quantity":
        """Anything finer than 10⁻⁹ rounds away from zero, as it does in Kubernetes."""
        text = str(text)
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"a quantity has at most {_MAX_LENGTH} characters, not {len(text)}")
        if not (match := _SYNTAX.fullmatch(text)):
            raise ValueError(f"{text!r} is not a quantity, such as 250m, 2 or 1Gi")
        number, binary, exponent, decimal = match.groups()
        if binary:
            notation, unit = _BINARY, Fraction(_NANO * 1024 ** _BINARY_SUFFIXES.index(binary))
        elif exponent:
            if abs(int(exponent)) > _MAX_EXPONENT:
                raise ValueError(f"the exponent of {text!r} is beyond ±{_MAX_EXPONENT}")
            notation, unit = _EXPONENT, _NANO * Fraction(10) ** int(exponent)
        else:
            notation, unit = _DECIMAL, Fraction(1000 ** _DECIMAL_SUFFIXES.index(decimal))
        exact = Fraction(number) * unit
        nanos = ceil(exact) if exact > 0 else -ceil(-exact)
        return Quantity._of(nanos, notation if nanos else 0)

    def __eq__(self, other: object) -> bool:
        return self._nanos == other._nanos if isinstance(other, Quantity) else NotImplemented

    def __lt__(self, other: "Quantity") -> bool:
        return self._nanos < other._nanos if isinstance(other, Quantity) else NotImplemented

    def __le__(self, other: "Quantity") -> bool:
        return self._nanos <= other._nanos if isinstance(other, Quantity) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._nanos)

    def __repr__(self) -> str:
        return f"Quantity.parse({str(self)!r})"

    def __add__(self, other: "Quantity") -> "Quantity":
        return Quantity._of(self._nanos + other._nanos, self._notations | other._notations)

    def __mul__(self, count: int) -> "Quantity":
        return Quantity._of(self._nanos * count, self._notations if count else 0)

    def __str__(self) -> str:
        """The shortest whole-number form in the terms' notation; decimal if they are mixed."""
        if not self._nanos:
            return "0"
        whole, fraction = divmod(self._nanos, _NANO)
        if self._notations == _BINARY and not fraction and abs(whole) >= 1024:
            number, steps = _reduce(whole, 1024, len(_BINARY_SUFFIXES) - 1)
            return f"{number}{_BINARY_SUFFIXES[steps]}"
        if self._notations == _EXPONENT:
            number, steps = _reduce(self._nanos, 1000, _MAX_EXPONENT)
            return f"{number}e{3 * steps - 9}".removesuffix("e0")
        number, steps = _reduce(self._nanos, 1000, len(_DECIMAL_SUFFIXES) - 1)
        return f"{number}{_DECIMAL_SUFFIXES[steps]}"


def _reduce(number: int, base: int, most: int) -> tuple[int, int]:
    steps = 0
    while steps < most and number % base == 0:
        number //= base
        steps += 1
    return number, steps
