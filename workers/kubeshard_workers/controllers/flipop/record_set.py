"""One pass over a NodeDNSRecordSet."""

import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from kubeshard import Context, Key
from kubeshard.nodematch import RESERVED_IP, Node, match_problem, survey, survey_live
from kubeshard.providers import DNSProvider
from kubeshard_workers.controllers.flipop.calls import Calls, Invalid, Tallies
from kubeshard_workers.controllers.flipop.dns import Publisher, check_target, is_ipv4
from kubeshard_workers.controllers.flipop.views import NodeDNSRecordSet, RecordSetSpec

_CONFIRM_AGAIN = 5


class RecordSetState(msgspec.Struct):
    uid: str
    provider: str = ""
    fqdn: str = ""
    publisher: Publisher = msgspec.field(default_factory=Publisher)
    calls: Tallies = {}
    nodes: list[str] = []
    skipped: list[str] = []


def reconcile_record_set(_: Key, ctx: Context) -> None:
    if (record_set := ctx.one(NodeDNSRecordSet)) is None:
        ctx.put(None)
        return
    spec = record_set.spec
    name = spec.dns_record_set.provider or spec.provider or "digitalocean"
    target = replace(spec.dns_record_set, provider=name)
    state = ctx.recall(RecordSetState)
    if state is None or state.uid != record_set.metadata.uid:
        state = RecordSetState(record_set.metadata.uid)
    try:
        calls = Calls(name, ctx, state.calls, {})
        if not isinstance(calls.provider, DNSProvider):
            raise Invalid(f'provider "{name}" does not provide DNS')
        check_target(target)
        if problem := match_problem(spec.match):
            raise Invalid(f"Error {problem}")
    except Invalid as error:
        ctx.put(None)
        ctx.patch_status(record_set, state="error", error=str(error))
        return

    enabled = survey(ctx, spec.match, relied_on=state.nodes).enabled
    state.provider, state.nodes = name, [node.metadata.name for node in enabled]
    state.fqdn = calls.provider.record_name_and_zone_to_fqdn(target.zone, target.record_name)
    _warn_of_skipped(state, spec, enabled, ctx)
    publisher = state.publisher
    publisher.want(target, _publishable(spec, enabled))
    if ctx.after_stray:
        publisher.doubt()
    ctx.put(state)  # first, so that a write that is cut short is made again
    if publisher.is_due:
        if publisher.ips or _is_really_empty(record_set, ctx):
            publisher.write(calls)
        else:
            publisher.due = time.time() + _CONFIRM_AGAIN
        ctx.put(state)
    ctx.again_after(publisher.due - time.time())
    if publisher.error:
        ctx.patch_status(record_set, state="in-progress", error=publisher.error)
    elif publisher.is_written:
        ctx.patch_status(record_set, state="active", error=None)


def _is_really_empty(record_set: NodeDNSRecordSet, ctx: Context) -> bool:
    """Resolvers cache a missing name, so a lagging watch must never cause one."""
    live, spec = ctx.fetch(NodeDNSRecordSet, record_set.metadata.full_name), record_set.spec
    if live is None or live.spec != spec:
        return False
    return not _publishable(spec, survey_live(ctx, spec.match).enabled)


def _addresses(spec: RecordSetSpec, node: Node) -> Iterator[str]:
    if spec.address_type == RESERVED_IP:
        yield from filter(None, [node.metadata.annotations.get(RESERVED_IP)])
    wanted = spec.address_type or "ExternalIP"
    yield from (each.address for each in node.status.addresses if each.type == wanted)


def _publishable(spec: RecordSetSpec, nodes: list[Node]) -> list[str]:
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
