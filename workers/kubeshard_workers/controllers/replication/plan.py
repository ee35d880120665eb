"""What the two controllers tell each other, through their records."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from kubeshard import Context, Fields
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.policy import SECRETS
from kubeshard_workers.controllers.replication.selection import Selection
from kubeshard_workers.controllers.replication.views import (
    Condition,
    Publication,
    SecretHead,
    Source,
)

PLANNER, COPIER = "replication", "replication-copy"
EXCLUDED = "Excluded"


class Subject(Fields):
    """A resource as its cluster serves it, and the part that is to be published."""

    api: str
    kind: str
    selection: Selection
    namespaces: tuple[str, ...]
    secret_values: bool

    def watch(self, ctx: Context, resource: str) -> Any:
        # Leaving out what is ours lets the hub be a source too.
        selector = ",".join(filter(None, [self.selection.labels, f"!{names.INSTALLATION}"]))
        return ctx.watch(
            SecretHead if resource == SECRETS else Source,
            selector,
            namespaces=self.namespaces or None,
            names=self.selection.names or None,
            api=self.api,
            kind=self.kind,
            wakes=(COPIER, f"{resource}/"),
        )


class Plan(Fields):
    action: Literal["publish", "pause", "withdraw"]
    publication: str = ""
    """The UID of the active one."""
    generation: int = 0
    subject: Subject | None = None
    identity_hash: str = ""
    unserved: bool = False


class Progress(msgspec.Struct):
    plan: Plan
    conditions: list[Condition] = []
    checked: str = ""
    """What the plan was made from."""
    check_at: float = 0
    sweep_at: float = 0
    count_at: float = 0


class Hitch(Fields):
    """Why an object has no copy, or not a whole one."""

    reason: str
    message: str = ""
    has_copy: bool = False


def oldest_first(publications: Iterable[Publication]) -> list[Publication]:
    """Of those for one resource, the first is active."""
    return sorted(
        publications, key=lambda each: (each.metadata.creation_timestamp, each.metadata.name)
    )


def passed(kind: str) -> Condition:
    return Condition(type=kind, status="True")


def failed(kind: str, reason: str, message: object) -> Condition:
    text = str(message)
    if len(text) > 1000:  # the cause comes last, so the middle goes
        text = f"{text[:500]} … {text[-500:]}"
    return Condition(type=kind, status="False", reason=reason, message=text, severity="Error")
