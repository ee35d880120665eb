"""Label selectors, in the string form of `kubectl -l` and in the structured form."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec

from kubeshard.api.resource import Fields

LONGEST_SELECTOR = 32_768
"""In characters: room for some 500 node names. Each watch and cache entry holds a copy."""

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")
_BLANKS = " \t\r\n"
_GAP, _WORD = f"[{_BLANKS}]*+", f"[^{_BLANKS}=!(),<>]"
_TERM = re.compile(
    rf"{_GAP}(?:!{_GAP}(?P<absent>{_WORD}++)|(?P<key>{_WORD}++){_GAP}(?:"
    rf"(?P<sign>==|=|!=|<|>){_GAP}(?P<value>{_WORD}*+)|(?P<set>in|notin){_GAP}\((?P<values>[^()]*+)\)"
    rf")?){_GAP}(?P<comma>,)?"
)
_SIGNS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", "<": "<", ">": ">"}
_LARGEST_NUMBER = 2**63 - 1


class Expression(Fields):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Fields):
    """The structured form, for use in a view."""

    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class Term(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    @property
    def needs_label(self) -> bool:
        return self.operator not in ("NotIn", "DoesNotExist")

    def holds(self, value: str | None) -> bool:
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is None) == (self.operator == "DoesNotExist")
        if value is None or not _is_number(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == ">" else int(value) < bound

    def __str__(self) -> str:
        key, operator, values = self
        if not values:
            return key if operator == "Exists" else f"!{key}"
        if len(values) > 1:
            return f"{key} {operator.lower()} ({','.join(values)})"
        return key + {"In": "=", "NotIn": "!="}.get(operator, operator) + values[0]


class Selector:
    """All of its terms must hold, so one without any selects everything.

    `str` gives the same text for every spelling of it. One that cannot be read, or is longer than
    `LONGEST_SELECTOR`, raises ValueError.
    """

    def __init__(self, terms: Iterable[Term] = ()) -> None:
        self.terms = sorted(set(terms))

    @classmethod
    def parse(cls, given: str | LabelSelector | None) -> Self:
        if isinstance(given, LabelSelector):
            _check_length(sum(map(len, _words_of(given))))
            selector = cls(_structured_terms(given))
        else:
            _check_length(len(given or ""))
            selector = cls(_written_terms(given) if given and given.strip(_BLANKS) else ())
        _check_length(len(str(selector)))  # this text can be longer, and is parsed again later
        return selector

    def matches(self, labels: Mapping[str, str | None] | None) -> bool:
        return all(term.holds((labels or {}).get(term.key)) for term in self.terms)

    def __str__(self) -> str:
        return ",".join(map(str, self.terms))


@lru_cache(maxsize=256)
def canonical(text: str) -> str:
    return str(Selector.parse(text))


def _check_length(characters: int) -> None:
    if characters > LONGEST_SELECTOR:
        raise ValueError(
            f"it is longer than the limit of {LONGEST_SELECTOR:,} characters; "
            "give the objects a label in common, and select that"
        )


def _words_of(selector: LabelSelector) -> Iterable[str]:
    yield from (*selector.match_labels, *selector.match_labels.values())
    for each in selector.match_expressions:
        yield from (each.key, *each.values)


def _written_terms(text: str) -> Iterable[Term]:
    position = 0
    while found := _TERM.match(text, position):
        if found["absent"]:
            yield _term(found["absent"], "DoesNotExist", ())
        elif found["set"]:
            values = [value.strip(_BLANKS) for value in found["values"].split(",")]
            yield _term(found["key"], _SIGNS[found["set"]], values)
        elif found["sign"]:
            yield _term(found["key"], _SIGNS[found["sign"]], [found["value"]])
        else:
            yield _term(found["key"], "Exists", ())
        position = found.end()
        if not found["comma"]:
            if position == len(text):
                return
            break
    place = repr(text[position:][:40]) if text[position:].strip(_BLANKS) else "the end"
    raise ValueError(f"cannot read it at {place}; write terms such as a=b,c in (d,e),!f")


def _structured_terms(selector: LabelSelector) -> Iterable[Term]:
    for key, value in selector.match_labels.items():
        yield _term(key, "In", [value])
    for each in selector.match_expressions:
        if each.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise ValueError(f"{each.operator!r} is not In, NotIn, Exists or DoesNotExist")
        if bool(each.values) != (needs_values := each.operator.endswith("In")):
            raise ValueError(f"{each.operator} takes {'some' if needs_values else 'no'} values")
        yield _term(each.key, each.operator, each.values)


def _term(key: str, operator: str, values: Iterable[str]) -> Term:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key[:320]!r} is not a label key such as example.com/team")
    term = Term(key, operator, tuple(sorted(set(values))))
    for value in term.values:
        if not _VALUE.fullmatch(value):
            raise ValueError(f"{value[:70]!r} is not a label value: use letters, digits and -_.")
        if operator in "<>" and not _is_number(value):
            raise ValueError(f"{operator} compares with a whole number, and {value!r} is none")
    return term


def _is_number(value: str) -> bool:
    return value.isdecimal() and int(value) <= _LARGEST_NUMBER
