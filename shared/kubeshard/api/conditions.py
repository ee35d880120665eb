"""Status conditions that change only when something has, so that they wake nobody needlessly."""

import time
from typing import Any, TypeVar

from msgspec.structs import replace

from kubeshard.api.resource import Fields, Resource

C = TypeVar("C", bound=Fields)


class Condition(Fields, omit_defaults=True):
    """The standard shape. `status` is "True", "False" or "Unknown", so `str(ok)` will do."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    observed_generation: int = 0


class Conditions(tuple[Any, ...]):
    """A list of conditions that remembers, in `named`, which of them the caller has set.

    `patch_status` sets those again on the newest version of the object. Otherwise the second of two
    status writes in a pass would undo the first one's condition.
    """

    named: tuple[Any, ...]


def with_conditions(obj: Resource, *wanted: C) -> tuple[C, ...]:
    """The object's `status.conditions` with these set, to be passed to `patch_status`.

    Others are kept. The transition time moves only when a status flips, and a condition whose type
    has `observed_generation` gets the object's.
    """
    stored = getattr(getattr(obj, "status", None), "conditions", None) or ()
    conditions: dict[str, Any] = {each.type: each for each in stored}
    new: Any
    for new in wanted:
        old = conditions.get(new.type)
        since = old.last_transition_time if old and old.status == new.status else ""
        stamps = {
            "last_transition_time": since or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        }
        if hasattr(new, "observed_generation"):
            if not hasattr(obj.metadata, "generation"):
                raise TypeError(f"conditions need `metadata: FullMetadata` in {type(obj).__name__}")
            stamps["observed_generation"] = obj.metadata.generation
        conditions[new.type] = replace(new, **stamps)
    result = Conditions(conditions.values())
    result.named = wanted
    return result
