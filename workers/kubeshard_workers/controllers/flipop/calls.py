"""One pass's calls to a provider: fenced, counted, and failing only with a `ProviderError`."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from prometheus_client import Counter, Histogram

from kubeshard import Context, KubeshardError, Resource
from kubeshard.providers import InProgress, Postponed, ProviderError, Session, find_provider

T = TypeVar("T")

_LABELS = ["provider", "call", "kind", "namespace", "name"]
_CALLS = Counter("flipop_providers_calls", "Calls to providers.", [*_LABELS, "outcome"])
_TIME = Histogram(
    "flipop_providers_call_duration_seconds",
    "Time in a call to a provider.",
    _LABELS,
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
_PATIENCE = 12  # after which the rest is left to the next pass, so that this one ends in time


class Invalid(Exception):
    """The spec cannot be acted on. The message is for `status.error`."""


class Calls:
    def __init__(self, name: str, about: Resource, ctx: Context, memory: dict[str, str]) -> None:
        self._ctx = ctx
        self._about = about
        self._spent = 0.0
        self.name = name
        self.session = Session(ctx, memory)
        try:
            self.provider: Any = find_provider(name, self.session)
        except ProviderError as error:
            raise Invalid(f'provider "{name}" cannot be used: {error}') from None
        if self.provider is None:
            raise Invalid(f'unknown provider "{name}"')

    def make(self, call: str, method: Callable[..., T], *args: object) -> T:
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
            self._ctx.log.exception(f"the provider {self.name} failed in {call}")
            raise ProviderError(f"{type(error).__name__}; see the worker's log") from None
        finally:
            self._spent += (took := time.monotonic() - started)
            if outcome:
                about = self._about
                labels = (
                    self.name,
                    call,
                    about.__kind__,
                    about.metadata.namespace,
                    about.metadata.name,
                )
                _CALLS.labels(*labels, outcome).inc()
                _TIME.labels(*labels).observe(took)
        return answer


def forget_calls(kind: type[Resource], full_name: str) -> None:
    namespace, _, name = full_name.partition("/")
    for metric in (_CALLS, _TIME):
        with suppress(KeyError):
            metric.remove_by_labels({"kind": kind.__kind__, "namespace": namespace, "name": name})
