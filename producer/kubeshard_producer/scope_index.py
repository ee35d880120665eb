"""Finds the scopes that an object is in, without trying every scope."""

from collections.abc import Iterator

from kubeshard.api.resource import Head
from kubeshard.api.scope import Scope, ScopeMatcher

_Trait = tuple[str, ...]
"""Something that an object has, such as a name or a label with a certain value."""

_ANY: _Trait = ()


class ScopeIndex:
    """Each scope is filed under some traits, one of which all its objects have."""

    def __init__(self) -> None:
        self.scopes: dict[str, ScopeMatcher] = {}
        self._by_trait: dict[_Trait, dict[str, ScopeMatcher]] = {}
        self._filed_under: dict[str, list[_Trait]] = {}
        self._listed_at: dict[str, int] = {}

    def add(self, id_: str, scope: Scope) -> None:
        self.remove(id_)
        self.scopes[id_] = matcher = ScopeMatcher(scope)
        # Many scopes may have a part in common, such as `app=web` beside a tenant's own label. The
        # part that the fewest others are filed under rules out the most.
        traits = min(_ways_to_file(matcher), key=self._crowding, default=[_ANY])
        self._filed_under[id_] = traits
        for trait in traits:
            self._by_trait.setdefault(trait, {})[id_] = matcher

    def remove(self, id_: str) -> None:
        self.scopes.pop(id_, None)
        self._listed_at.pop(id_, None)
        for trait in self._filed_under.pop(id_, ()):
            del self._by_trait[trait][id_]
            if not self._by_trait[trait]:
                del self._by_trait[trait]

    def note_listed(self, id_: str, version: int) -> None:
        """The scope has all the objects that a listing at this version has shown."""
        if version:
            self._listed_at[id_] = version

    def of_object(self, head: Head) -> list[str]:
        """The ids of the scopes that choose the object, sorted."""
        candidates: dict[str, ScopeMatcher] = {}
        for trait in _traits_of(head):
            if filed := self._by_trait.get(trait):
                candidates |= filed
        return sorted(id_ for id_, matcher in candidates.items() if matcher.matches(head))

    def of_event(self, head: Head) -> list[str]:
        """The same, without the scopes for which the event is out of date.

        A scope's listing can be ahead of the watch. The events in between can then only be about
        objects that the listing lacked, and must not bring those back.
        """
        ids = self.of_object(head)
        if not (ids and self._listed_at):
            return ids
        version = int(head.metadata.resource_version)
        return [id_ for id_ in ids if self._listed_at.get(id_, 0) < version]

    def _crowding(self, traits: list[_Trait]) -> int:
        return max((len(self._by_trait.get(trait, ())) for trait in traits), default=0)


def _ways_to_file(matcher: ScopeMatcher) -> Iterator[list[_Trait]]:
    """Those that usually rule out the most come first."""
    if matcher.names is not None:
        yield [("name", name) for name in matcher.names]
    terms = matcher.selector.terms
    for term in terms:
        if term.operator == "In":
            yield [("label", term.key, value) for value in term.values]
    if matcher.namespaces is not None:
        yield [("namespace", namespace) for namespace in matcher.namespaces]
    for term in terms:
        if term.needs_label:
            yield [("label", term.key)]


def _traits_of(head: Head) -> Iterator[_Trait]:
    metadata = head.metadata
    yield from (_ANY, ("name", metadata.name), ("name", metadata.full_name))
    yield "namespace", metadata.namespace
    for key, value in (metadata.labels or {}).items():
        yield "label", key
        yield "label", key, value or ""
