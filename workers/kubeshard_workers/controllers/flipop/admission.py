"""Refuses a bad spec at `kubectl apply`, with the message that its reconcile would give.

The webhook has no provider's credentials, and is not told which cluster is asking. Whatever depends
on those is left to the reconcile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

from kubeshard import Resource, TerminalError, field
from kubeshard_workers.controllers.flipop.calls import Invalid, unknown_provider
from kubeshard_workers.controllers.flipop.checks import check_pool, check_record_set
from kubeshard_workers.controllers.flipop.views import API, PoolSpec, RecordSetSpec

_PROVIDERS = entry_points(group="kubeshard.providers").names


# These views declare no annotations, so the controllers can write theirs without a review.
class Pool(Resource, api=API, kind="FloatingIPPool"):
    spec: PoolSpec = field(default_factory=PoolSpec)


class RecordSet(Resource, api=API, kind="NodeDNSRecordSet"):
    spec: RecordSetSpec = field(default_factory=RecordSetSpec)


def validate_pool(pool: Pool, _old: Pool | None) -> None:
    with _refusing():
        _check_provider(pool.spec.provider)
        check_pool(pool.spec, pool.metadata.namespace, cluster=None)
        _check_provider(pool.spec.target.provider)


def validate_record_set(record_set: RecordSet, _old: RecordSet | None) -> None:
    with _refusing():
        _check_provider(record_set.spec.target.provider)
        check_record_set(record_set.spec, record_set.metadata.namespace, cluster=None)


def _check_provider(name: str) -> None:
    if name not in _PROVIDERS:
        raise unknown_provider(name)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise TerminalError(str(error)) from None
