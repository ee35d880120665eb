"""The records in Redis through which the planner and the copier communicate."""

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
    """What to publish: a resource's API version and kind, and which of its objects."""

    api: str
    kind: str
    selection: Selection
    namespaces: tuple[str, ...]
    secret_values: bool

    def watch(self, ctx: Context, resource: str) -> Any:
        # Exclude the objects that replication itself created, so that the hub can be a source too.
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
    """The UID of the active publication, which is the oldest one for the resource."""
    generation: int = 0
    subject: Subject | None = None
    identity_hash: str = ""
    unserved: bool = False


class Progress(msgspec.Struct):
    """The planner's record for one resource: the plan, and when each periodic task is next due."""

    plan: Plan
    conditions: list[Condition] = []
    checked: str = ""
    """A hash of the settings and publications that the plan was made from."""
    check_at: float = 0
    sweep_at: float = 0
    count_at: float = 0


class Hitch(Fields):
    """The copier's record for an object that has no copy, or an incomplete one. It says why."""

    reason: str
    message: str = ""
    has_copy: bool = False


def oldest_first(publications: Iterable[Publication]) -> list[Publication]:
    """Sorts by age. Among the publications of one resource, only the oldest is active."""
    return sorted(
        publications, key=lambda each: (each.metadata.creation_timestamp, each.metadata.name)
    )


def passed(kind: str) -> Condition:
    return Condition(type=kind, status="True")


def failed(kind: str, reason: str, message: object) -> Condition:
    text = str(message)
    if len(text) > 1000:  # cut the middle, because the cause is usually at the end
        text = f"{text[:500]} … {text[-500:]}"
    return Condition(type=kind, status="False", reason=reason, message=text, severity="Error")
