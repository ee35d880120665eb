"""Notes: state that the controllers keep in a resource's annotations.

This state must survive a loss of Redis, and flipop's own CRDs would prune it from the status. Each
note includes the resource's UID, so that it is ignored on a resource that was created from a copy
of the manifest.
"""

from typing import TypeVar

import msgspec
from msgspec.structs import replace

from kubeshard import Context
from kubeshard_workers.controllers.flipop.views import Asset, OwnMetadata, OwnResource


class Note(msgspec.Struct, omit_defaults=True, frozen=True):
    uid: str

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


class Holdings(Note, frozen=True):
    assets: tuple[Asset, ...]


class Purchase(Note, frozen=True):
    """A purchase whose request may have been sent, and whose address is not in `spec.ips` yet."""

    at: float
    provider: str
    region: str
    before: str
    """A hash of each address that the region had before the purchase.

    The addresses themselves are not shown, because they may belong to other teams.
    """
    unanswered: bool = False
    """True once the provider's answer is known to be lost: no pass has it or is waiting for it."""
    doubt: str = ""
    """Why the search for its address was given up."""


N = TypeVar("N", bound=Note)


def holdings_of(metadata: OwnMetadata) -> tuple[Asset, ...]:
    holdings = _read(metadata.annotations.holds, Holdings, metadata.uid)
    return holdings.assets if holdings else ()


def purchase_of(metadata: OwnMetadata) -> Purchase | None:
    return _read(metadata.annotations.purchase, Purchase, metadata.uid)


def with_notes(obj: OwnResource, **notes: Note | str | None) -> OwnMetadata:
    """Returns the object's metadata with these annotations, for `ctx.patch`. None removes one."""
    texts = {name: None if note is None else str(note) for name, note in notes.items()}
    return replace(obj.metadata, annotations=replace(obj.metadata.annotations, **texts))


def write_notes(obj: OwnResource, ctx: Context, **notes: Note | str | None) -> bool:
    """Writes the annotations. Returns False if nothing changed, or if the resource is gone."""
    [latest] = ctx.related(type(obj))
    return ctx.patch(latest, metadata=with_notes(latest, **notes))


def _read(text: str | None, shape: type[N], uid: str) -> N | None:
    try:
        note = msgspec.json.decode(text or "", type=shape)
    except msgspec.DecodeError:
        return None
    return note if note.uid == uid else None
