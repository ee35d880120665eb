"""What a producer's heartbeat tells the scripts that share out the watches, and what it hears."""

from collections.abc import Sequence
from typing import NamedTuple

from kubeshard.api.view import ASKED

ASKED_CONTROLLER = ASKED


class WantedWatch(NamedTuple):
    watch: str
    views: Sequence[str]
    is_barred: bool
    """This producer may not read that cluster. It only keeps the data from being removed."""


class MissingView(NamedTuple):
    """A view that this producer wants, of a watch whose holder has other controllers."""

    watch: str
    view: str
    has_other_version: bool
    """The holder has the view's controller, but with other views."""


class Request(NamedTuple):
    """A watch that the scopes of `ctx.watch` need."""

    watch: str
    view: str
    scope: bytes
    """What they have in common, which is an `AskedKind`."""


class Share(NamedTuple):
    requests_version: str
    requests: list[Request] | None
    """Given only if they have changed. No watch has then been shared out."""
    held: bytes | None
    """The token of each watch that the producer holds, as a map in MessagePack. It can have
    thousands, and Redis takes far longer to send a nested reply than one string."""
    missing_views: list[MissingView]
    has_more_to_remove: bool
    with_unfilled_scopes: list[str]
    """The held watches of `ctx.watch` that have scopes to fill or to empty."""
