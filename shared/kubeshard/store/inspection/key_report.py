"""All that is known of one key, for `explain` and the dashboard."""

import msgspec

from kubeshard.key import SEPARATOR, Key, scoped
from kubeshard.store.connection import Store
from kubeshard.store.expectations.messages import AWAITING, CREATING, DELETED, DELETING, UPDATING
from kubeshard.store.history.reading import PastPass, past_pass
from kubeshard.store.inspection.daemons import DaemonState, daemon_of
from kubeshard.store.inspection.messages import KeyFacts, PendingWrite
from kubeshard.store.messages import decode
from kubeshard.store.scripts import Script

_READ_KEY = Script("inspection.read_key", runs_when_full=True)
_STATES_OF_WRITES = {
    CREATING: "create sent, no reply",
    UPDATING: "update sent, no reply",
    DELETING: "delete sent, no reply",
    DELETED: "deleted",
    AWAITING: "version {}",
}


class LastPass(msgspec.Struct):
    seconds_ago: float
    result: str
    error: str


class ViewState(msgspec.Struct):
    watch: str
    complete: bool
    awaited: bool


class KeyReport(msgspec.Struct):
    """Times are in seconds."""

    key: Key
    shard: int
    cached: bool
    due_for: float | None
    running_on: str | None
    lease_left: float | None
    marked_again: bool
    failures: int
    retry_in: float | None
    resync_in: float | None
    pending_writes: int
    some_writes: dict[str, str]
    views: list[ViewState]
    last: LastPass | None
    claims_in: float
    blamed_for: float | None
    """How much longer it is paused, if it is blamed for killing workers."""
    daemon: DaemonState | None
    history: list[PastPass]
    """Its last few passes that wrote or failed, newest first."""

    @property
    def is_known(self) -> bool:
        times = (self.due_for, self.lease_left, self.retry_in, self.last)
        return self.cached or any(each is not None for each in times)


def key_report(store: Store, key: Key) -> KeyReport | None:
    """None if no producer has that controller in that cluster."""
    subqueue = scoped(key.cluster, key.controller)
    reply = store.of(subqueue).run(_READ_KEY, subqueue=subqueue, name=key.name)
    if reply is None:
        return None
    facts = decode(KeyFacts, reply)
    last = facts.last
    return KeyReport(
        key=key._replace(name=facts.name),
        shard=facts.shard,
        cached=facts.is_cached,
        due_for=_seconds(facts.due_at and -facts.due_at),
        running_on=facts.holder and facts.holder.rpartition("/")[0],
        lease_left=_seconds(facts.lease_ends_at),
        marked_again=facts.is_dirty,
        failures=facts.failures,
        retry_in=_seconds(facts.retry_at),
        resync_in=_seconds(facts.resync_at),
        pending_writes=facts.pending_writes,
        some_writes=dict(sorted(map(_describe, facts.some_writes))),
        views=[
            ViewState(each.watch.partition(SEPARATOR)[2], each.is_complete, each.is_awaited)
            for each in sorted(facts.views)
        ],
        last=last and LastPass((facts.now - last.ended_at) / 1000, last.result, last.error),
        claims_in=max(0, facts.claims_from) / 1000,
        blamed_for=_seconds(facts.paused_until and max(0, facts.paused_until)),
        daemon=daemon_of(store, key._replace(name=facts.name)),
        history=[past_pass(each, facts.now) for each in facts.history],
    )


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def _describe(pending: PendingWrite) -> tuple[str, str]:
    watch, _, name = pending.write.partition(SEPARATOR)[2].partition("\n")
    kind, expectation = watch.partition("?")[0].rpartition("/")[2], pending.expectation
    return f"{kind} {name}", _STATES_OF_WRITES[expectation.state].format(expectation.detail)
