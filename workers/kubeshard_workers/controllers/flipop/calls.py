"""Makes one pass's calls to a provider.

Each call first checks that this worker still has the key's lease, and is counted for the metrics.
An unexpected exception from the provider's code becomes a `ProviderError`.
"""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from kubeshard import Context, KubeshardError
from kubeshard.providers import InProgress, Postponed, ProviderError, Session, find_provider
from kubeshard_workers.controllers.flipop.views import Target

T = TypeVar("T")

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, math.inf)

# Seconds that a pass may spend in calls. Further calls are left to the next pass, so that this one
# ends within its time limit.
_PATIENCE = 12


class Invalid(Exception):
    """The spec cannot be acted on. The message is for `status.error`."""


def unknown_provider(name: str) -> Invalid:
    return Invalid(f'unknown provider "{name[:70]}"')


class Tally(msgspec.Struct, array_like=True):
    """Counts and durations of one type of call to one provider.

    It is kept in the key's record, so its metrics disappear when the resource is deleted.
    """

    errors: int = 0
    seconds: float = 0
    within: list[int] = msgspec.field(default_factory=lambda: [0] * len(BUCKETS))

    def add(self, seconds: float, *, failed: bool) -> None:
        self.errors, self.seconds = self.errors + failed, self.seconds + seconds
        self.within = [
            n + (seconds <= limit) for n, limit in zip(self.within, BUCKETS, strict=True)
        ]


Tallies = dict[str, dict[str, Tally]]
"""By provider and call."""


class Calls:
    def __init__(self, name: str, ctx: Context, tallies: Tallies, memory: dict[str, str]) -> None:
        self._ctx = ctx
        self._tallies = tallies
        self._spent = 0.0
        self.name = name
        self._session = Session(ctx, memory)
        self._fqdns: dict[Target, str] = {}
        try:
            self.provider: Any = find_provider(name, self._session)
        except ProviderError as error:
            raise Invalid(f'provider "{name}" cannot be used: {error}') from None
        if self.provider is None:
            raise unknown_provider(name)

    def fqdn(self, target: Target) -> str:
        """The record's full name. It is memoised, since finding it may take a request."""
        if target not in self._fqdns:
            spell = self.provider.record_name_and_zone_to_fqdn
            self._fqdns[target] = self.make("", spell, target.zone, target.record_name)
        return self._fqdns[target]

    def make(self, call: str, method: Callable[..., T], *args: object, urgent: bool = False) -> T:
        """Calls `method`, a method of the provider.

        `call` is its name in the metrics, or "" to leave it uncounted. Set `urgent` only for a
        failover, which may use the reserved part of the rate limit.
        """
        self._session.urgent = urgent
        if self._spent > _PATIENCE:
            raise Postponed(0)
        started, outcome = time.monotonic(), "error"
        try:
            with self._ctx.outside():
                answer = method(*args)
            outcome = "success"
        except (Postponed, KubeshardError):
            outcome = ""
            raise
        except ProviderError as error:
            outcome = "success" if isinstance(error, InProgress) else "error"
            raise
        except Exception as error:
            self._ctx.log.exception(
                f"the provider {self.name} failed in {call or 'naming a record'}"
            )
            message = f"{type(error).__name__}; see the worker's log"
            raise ProviderError(message, maybe_done=True) from None
        finally:
            self._spent += (took := time.monotonic() - started)
            if call and outcome:
                tally = self._tallies.setdefault(self.name, {}).setdefault(call, Tally())
                tally.add(took, failed=outcome == "error")
        return answer
