"""One pass over a NodeDNSRecordSet."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

import msgspec

from kubeshard import Context, Key
from kubeshard.nodematch import RESERVED_IP, Node, survey, survey_live
from kubeshard.providers import DNSProvider
from kubeshard_workers.controllers.flipop.calls import Calls, Invalid, Tallies
from kubeshard_workers.controllers.flipop.checks import check_record_set
from kubeshard_workers.controllers.flipop.claim_rules import NameRules
from kubeshard_workers.controllers.flipop.claims import Claim, Claims
from kubeshard_workers.controllers.flipop.dns import Publisher, is_ipv4
from kubeshard_workers.controllers.flipop.notes import write_notes
from kubeshard_workers.controllers.flipop.views import NodeDNSRecordSet, RecordSetSpec

_CONFIRM_AGAIN = 5
_EDITED_TO_NOTHING = (
    "the records are left as they are, since the edited match or addressType "
    "has not selected any address yet"
)


class RecordSetState(msgspec.Struct):
    uid: str
    provider: str = ""
    claims: Claims = msgspec.field(default_factory=Claims)
    publisher: Publisher = msgspec.field(default_factory=Publisher)
    calls: Tallies = {}
    nodes: list[str] = []
    skipped: list[str] = []


def reconcile_record_set(_: Key, ctx: Context) -> None:
    if (record_set := ctx.one(NodeDNSRecordSet)) is None:
        ctx.put(None)
        return
    spec, target = record_set.spec, record_set.spec.target
    state = ctx.recall(RecordSetState)
    if state is None or state.uid != record_set.metadata.uid:
        state = RecordSetState(record_set.metadata.uid)
    try:
        calls = Calls(target.provider, ctx, state.calls, {})
        if not isinstance(calls.provider, DNSProvider):
            raise Invalid(f'provider "{target.provider}" does not provide DNS')
        check_record_set(spec, record_set.metadata.namespace, ctx.key.cluster)
    except Invalid as error:
        ctx.put(None)
        ctx.patch_status(record_set, state="error", error=str(error))
        return

    nodes, enabled = survey(ctx, spec.match, relied_on=state.nodes)
    state.provider, state.nodes = target.provider, [node.metadata.name for node in enabled]
    _warn_of_skipped(state, spec, enabled, ctx)
    ips, claims = _publishable(spec, enabled), state.claims
    rules = NameRules(calls, target, lambda: _publishable(spec, nodes.values()) if ips else ())
    managed = [target.asset] if record_set.status.state == "active" else []
    try:
        Claim(record_set, claims, ctx, lambda _: rules).settle(managed, has_addresses=bool(ips))
    finally:
        ctx.put(state)
    if claims.holds(target.asset):
        _publish(record_set, state, ips, calls, ctx)
        return
    state.publisher = Publisher()
    ctx.put(state)
    if claims.error:
        phase = "error" if claims.is_refused else "in-progress"
        ctx.patch_status(record_set, state=phase, error=claims.error)
    else:
        ctx.patch_status(record_set, state="in-progress" if ips else "active", error=None)


def _publish(
    record_set: NodeDNSRecordSet, state: RecordSetState, ips: list[str], calls: Calls, ctx: Context
) -> None:
    spec, publisher = record_set.spec, state.publisher
    # A typing mistake in the spec must not delete all of the name's records. So they are deleted
    # only if the current criteria have selected an address at some time.
    criteria = sha256(msgspec.json.encode([spec.match, spec.address_type])).hexdigest()[:16]
    if not ips and record_set.metadata.annotations.published_for not in (None, criteria):
        ctx.patch_status(record_set, state="error", error=_EDITED_TO_NOTHING)
        return
    if ips and not state.claims.error:  # the error may be that annotations cannot be written
        write_notes(record_set, ctx, published_for=criteria)
    publisher.want(spec.target, ips)
    if ctx.after_stray:
        publisher.doubt()
    ctx.put(state)  # before the write, so that the next pass repeats it if it is interrupted
    if publisher.due <= ctx.now():
        if ips or _is_really_empty(record_set, ctx):
            publisher.write(calls, ctx)
        else:
            publisher.due = ctx.now() + _CONFIRM_AGAIN
        ctx.put(state)
    ctx.again_after(publisher.due - ctx.now())
    if error := publisher.error or state.claims.error:
        ctx.patch_status(record_set, state="in-progress", error=error)
    elif publisher.is_written:
        ctx.patch_status(record_set, state="active", error=None)


def _is_really_empty(record_set: NodeDNSRecordSet, ctx: Context) -> bool:
    """Confirms with the API server that the record set has no address to publish.

    Resolvers cache the answer that a name does not exist, so a lagging watch must never cause the
    last record to be deleted.
    """
    live, spec = ctx.fetch(NodeDNSRecordSet, record_set.metadata.full_name), record_set.spec
    if live is None or live.spec != spec:
        return False
    return not _publishable(spec, survey_live(ctx, spec.match).enabled)


def _addresses(spec: RecordSetSpec, node: Node) -> Iterator[str]:
    if spec.address_type == RESERVED_IP:
        yield from filter(None, [node.metadata.annotations.get(RESERVED_IP)])
    wanted = spec.address_type or "ExternalIP"
    yield from (each.address for each in node.status.addresses if each.type == wanted)


def _publishable(spec: RecordSetSpec, nodes: Iterable[Node]) -> list[str]:
    return [address for node in nodes for address in _addresses(spec, node) if is_ipv4(address)]


def _warn_of_skipped(
    state: RecordSetState, spec: RecordSetSpec, nodes: list[Node], ctx: Context
) -> None:
    skipped = [
        f"{node.metadata.name}: {address or 'none'}"
        for node in nodes
        for address in list(_addresses(spec, node)) or [""]
        if not is_ipv4(address)
    ]
    if news := sorted(set(skipped) - set(state.skipped)):
        ctx.log.warning("skipping what is no IPv4 address", addresses=news[:10], count=len(news))
    state.skipped = skipped
