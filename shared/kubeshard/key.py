"""The unit of work, and how the names that belong to a cluster are spelled in Redis."""

from typing import NamedTuple, Self

# Cluster names hold colons, slashes and spaces. Tabs are refused in them at start.
SEPARATOR = "\t"


def scoped(cluster: str, name: str) -> str:
    return cluster + SEPARATOR + name


class Key(NamedTuple):
    cluster: str
    controller: str
    name: str
    """`namespace/name` for a namespaced object, or whatever the controller's `key=` gives."""

    @classmethod
    def parse(cls, stored: str) -> Self:
        return cls(*stored.split(SEPARATOR, 2))

    @property
    def stored(self) -> str:
        return SEPARATOR.join(self)

    def __str__(self) -> str:
        return f"{self.controller} {self.name} in {self.cluster}"
