"""What the API server can leave out of a request that serves several scopes at once."""

from collections.abc import Collection
from typing import NamedTuple, Self

from kubeshard.api.scope import ScopeMatcher, is_plain
from kubeshard.api.selector import Selector, Term

# Proxies refuse long URLs, and one scope's selector must not make the request fail for all.
_LONGEST_SELECTOR = 2000


class Narrowing(NamedTuple):
    """All the objects of the scopes pass it, and others may."""

    namespace: str
    name: str
    terms: frozenset[Term]

    @classmethod
    def for_watch(cls, scopes: Collection[ScopeMatcher]) -> Self:
        """Only what all the scopes say alike.

        The watch has to reconnect if a new scope does not say it too. That removes a part each
        time, so it cannot happen often.
        """
        said = [
            {*terms, *(Term(term.key, "Exists", ()) for term in terms if term.needs_label)}
            for terms in (scope.selector.terms for scope in scopes)
        ]
        terms = set.intersection(*said) if said else set()
        return cls(_common([each.namespace for each in scopes]), "", frozenset(terms))

    @classmethod
    def for_listing(cls, scopes: Collection[ScopeMatcher]) -> Self:
        """Also their one name, and all the values that they allow for a label."""
        namespace, _, common = cls.for_watch(scopes)
        terms = set(common)
        for key in (term.key for term in common if term.operator == "Exists"):
            allowed = [
                next((t.values for t in each.selector.terms if t[:2] == (key, "In")), ())
                for each in scopes
            ]
            if all(allowed):
                terms.add(Term(key, "In", tuple(sorted(set().union(*allowed)))))
        return cls(namespace, _common([each.name for each in scopes]), frozenset(terms))

    def covers(self, scope: ScopeMatcher) -> bool:
        """For a narrowing from `for_watch`."""
        own = self.for_watch([scope])
        return self.namespace in ("", own.namespace) and self.terms <= own.terms

    def selectors(self, *, with_namespace: bool) -> dict[str, str]:
        """For a request's query."""
        terms, room = [], _LONGEST_SELECTOR
        for length, term in sorted((len(str(term)) + 1, term) for term in self.terms):
            if (room := room - length) >= 0:
                terms.append(term)
        fields = {"name": self.name, "namespace": self.namespace if with_namespace else ""}
        found = {
            "labelSelector": str(Selector(terms)),
            "fieldSelector": ",".join(f"metadata.{k}={v}" for k, v in fields.items() if v),
        }
        return {parameter: value for parameter, value in found.items() if value}


def _common(values: list[str]) -> str:
    return values[0] if len(set(values)) == 1 and is_plain(values[0]) else ""
