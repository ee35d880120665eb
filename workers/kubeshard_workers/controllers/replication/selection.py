"""Which objects of its resource a publication asks for."""

from collections.abc import Iterable
from typing import Any, Self

from kubeshard import Fields, Selector
from kubeshard_workers.controllers.replication.views import Publication

Manifest = dict[str, Any]


class Selection(Fields):
    """An object must match the labels, if there are any, and the names, if there are any."""

    labels: str = ""
    names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, publication: Publication) -> Self:
        """Raises ValueError for an invalid selector."""
        spec = publication.spec
        return cls(labels=str(Selector.parse(spec.label_selector)), names=frozenset(spec.names))

    def matches(self, obj: Manifest) -> bool:
        labels = obj["metadata"].get("labels")
        return bool(self.filter([obj])) and Selector.parse(self.labels).matches(labels)

    def list_options(self) -> dict[str, str]:
        """Options for `Client.list`.

        A field selector can match only one name, so apply `filter` to the result for the names.
        """
        return {"selector": self.labels}

    def filter(self, items: Iterable[Manifest]) -> list[Manifest]:
        return [item for item in items if not self.names or item["metadata"]["name"] in self.names]
