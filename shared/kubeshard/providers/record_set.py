"""The fewest writes that give a name exactly the wanted A records."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class ARecord(NamedTuple):
    id: str
    ip: str
    ttl: int
    usable: bool = True
    """False if the record must be rewritten even though its address and TTL are right."""


class Changes(NamedTuple):
    """The writes. Make them in this order, so that no record is deleted before the rest exist."""

    update: list[tuple[str, str]]
    """A record's id, and the address that it is to have."""
    create: list[str]
    delete: list[str]


def changes_for(records: Iterable[ARecord], ips: Sequence[str], ttl: int) -> Changes:
    missing, update, surplus = dict.fromkeys(ips, True), [], []

    def is_wrong(record: ARecord) -> bool:
        return not record.usable or ttl not in (0, record.ttl)

    for record in sorted(records, key=is_wrong):  # so that among duplicates a correct one is kept
        if not missing.pop(record.ip, False):
            surplus.append(record.id)
        elif is_wrong(record):
            update.append((record.id, record.ip))
    update += zip(surplus, missing, strict=False)
    return Changes(update, list(missing)[len(surplus) :], surplus[len(missing) :])
