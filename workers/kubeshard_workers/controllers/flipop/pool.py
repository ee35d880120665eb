"""One pass over a FloatingIPPool.

The pass claims the pool's addresses and DNS name, asks the provider where each address is, and
assigns the free ones to nodes. It then updates DNS and the nodes' annotations, buys any missing
addresses, and writes the status.
"""

import math
from collections.abc import Mapping

from kubeshard import Context, Key
from kubeshard.nodematch import Node, survey
from kubeshard.providers import DNSProvider, IPProvider, ProviderError
from kubeshard_workers.controllers.flipop.annotations import annotate
from kubeshard_workers.controllers.flipop.calls import Calls, Invalid
from kubeshard_workers.controllers.flipop.checks import check_pool
from kubeshard_workers.controllers.flipop.claim_rules import AddressRules, NameRules
from kubeshard_workers.controllers.flipop.claims import Claim, Rules
from kubeshard_workers.controllers.flipop.dns import Publisher, is_ipv4
from kubeshard_workers.controllers.flipop.planning import next_assignment_at, plan
from kubeshard_workers.controllers.flipop.pool_state import ACTIVE, PoolState
from kubeshard_workers.controllers.flipop.supply import Buyer, keep
from kubeshard_workers.controllers.flipop.views import AddressStatus, Asset, FloatingIPPool


def reconcile_pool(_: Key, ctx: Context) -> None:
    pool = ctx.one(FloatingIPPool)
    state = known = ctx.recall(PoolState)
    if pool is None:
        _warn_of_leak(known, ctx)
        ctx.put(None)
        return
    if state is None or (state.uid, state.provider) != (pool.metadata.uid, pool.spec.provider):
        state = PoolState(pool.metadata.uid, pool.spec.provider)
        state.resume_from(pool.status.ips, ctx.now())
    elif state.supply.unsaved:
        keep(state, ctx)  # the worker that kept a backup of the record may have exited
    try:
        one_pass = _Pass(pool, state, ctx)
    except Invalid as error:
        ctx.patch_status(pool, error=str(error), ips=None, assignable_nodes=None, node_errors=None)
        return
    if state is not known:
        _warn_of_leak(known, ctx)
    one_pass.run()


def _warn_of_leak(state: PoolState | None, ctx: Context) -> None:
    if state and state.supply.unsaved:
        ctx.log.error("release this address by hand: no pool lists it", ip=state.supply.unsaved)


class _Pass:
    def __init__(self, pool: FloatingIPPool, state: PoolState, ctx: Context) -> None:
        """Validates the pool's spec, and raises `Invalid` if it cannot be acted on."""
        self._pool, self._state, self._ctx = pool, state, ctx
        spec = pool.spec
        self._can_publish = False
        self._cool_off = spec.assignment_cool_off_seconds
        self._calls = Calls(spec.provider, ctx, state.calls, state.provider_memory)
        if not isinstance(self._calls.provider, IPProvider):
            raise Invalid(f'provider "{spec.provider}" does not provide floating IPs')
        check_pool(spec, pool.metadata.namespace, ctx.key.cluster)
        self._target = spec.target
        if spec.dns_record_set:
            self._dns = Calls(spec.target.provider, ctx, state.calls, {})
            if not isinstance(self._dns.provider, DNSProvider):
                raise Invalid("FloatingIPPool dns referenced provider without dns capability")

    def run(self) -> None:
        state, ctx, spec = self._state, self._ctx, self._pool.spec
        nodes, enabled = survey(ctx, spec.match, relied_on=state.annotated)
        try:
            self._claim(nodes)
            names = {node.spec.provider_id: node.metadata.name for node in reversed(enabled)}
            state.enable(names, self._ctx.now())
            if ctx.after_stray:
                state.publisher.doubt()
                for address in state.addresses.values():
                    address.check_at = 0
            self._check()
            self._assign()
            self._publish()
            try:
                annotate(state, nodes, ctx)
            finally:
                Buyer(state, self._calls, ctx).top_up()  # last, as it can be slow
                self._set_timer()
                self._report()
        finally:
            keep(state, ctx)

    def _claim(self, nodes: Mapping[str, Node]) -> None:
        """Claims what the spec asks for, and keeps in the state only the addresses it holds."""
        pool, state, spec = self._pool, self._state, self._pool.spec

        def rules(asset: Asset) -> Rules:
            if asset.zone:
                return NameRules(self._dns, self._target, lambda: spec.ips)
            return AddressRules(self._calls, [node.spec.provider_id for node in nodes.values()])

        managed = [
            Asset(spec.provider, ip) for ip, each in pool.status.ips.items() if each.provider_id
        ]
        if self._target.is_complete and any(e.state == ACTIVE for e in pool.status.ips.values()):
            managed.append(self._target.asset)
        Claim(pool, state.claims, self._ctx, rules).settle(managed, has_addresses=bool(spec.ips))
        in_use = spec.in_use
        state.use([ip for ip in in_use if state.claims.holds(Asset(spec.provider, ip))])
        state.disown(set(in_use).difference(state.addresses))
        state.spare = [ip for ip in dict.fromkeys(spec.ips) if ip not in in_use]
        state.desired = spec.desired_ips

    def _check(self) -> None:
        state, calls = self._state, self._calls
        read, urgent = calls.provider.ip_to_provider_id, state.is_failing_over()
        for ip, address in sorted(state.addresses.items(), key=lambda item: item[1].check_at):
            if address.check_at <= self._ctx.now():
                answer: str | ProviderError
                try:
                    answer = calls.make("IPToProviderID", read, ip, urgent=urgent)
                except ProviderError as error:
                    answer = error
                state.checked(ip, answer, self._ctx.now())

    def _assign(self) -> None:
        state, calls = self._state, self._calls
        for ip, target in plan(state, self._cool_off, self._ctx.now()):
            if self._ctx.now() < state.assigned_at + self._cool_off:
                return
            # Store the address as due for a check before the call. If this worker dies during the
            # call, the next pass then asks the provider whether the address moved.
            address = state.addresses[ip]
            check_at, address.check_at = address.check_at, 0
            keep(state, self._ctx)
            failure = None
            try:
                calls.make("AssignIP", calls.provider.assign_ip, ip, target, urgent=True)
            except ProviderError as error:
                failure = error
            address.check_at = check_at
            state.assigned(ip, target, failure, self._ctx.now())
            self._ctx.log.info(
                "assigning a floating IP",
                ip=ip,
                node=state.machines[target].name,
                outcome=str(failure or "done"),
            )

    def _publish(self) -> None:
        state, target = self._state, self._target
        if not (target.is_complete and state.claims.holds(target.asset)):
            is_news = self._pool.spec.dns_record_set and state.publisher.target != target
            if is_news and not target.is_complete:
                self._ctx.log.warning("DNS is skipped: dnsRecordSet lacks a zone or a recordName")
            state.publisher = Publisher(target)
            return
        ips = [ip for ip, each in state.addresses.items() if each.published and is_ipv4(ip)]
        # With no address to publish, leave the old DNS records. If they were deleted, resolvers
        # would cache the NXDOMAIN answer.
        self._can_publish = bool(ips) and all(each.seen for each in state.addresses.values())
        if self._can_publish:
            state.publisher.want(target, ips)
            if state.publisher.due <= self._ctx.now():
                keep(state, self._ctx)  # so that the next pass repeats an interrupted write
                state.publisher.write(self._dns, self._ctx)

    def _set_timer(self) -> None:
        state = self._state
        due = min(
            state.supply.due,
            state.publisher.due if self._can_publish else math.inf,
            next_assignment_at(state, self._cool_off),
            *(address.check_at for address in state.addresses.values()),
        )
        if due < math.inf:
            self._ctx.again_after(due - self._ctx.now())

    def _report(self) -> None:
        state = self._state
        ips = {
            ip: AddressStatus(
                state=each.state,
                node_name=state.node_of(each),
                provider_id=each.holder,
                error=each.error,
            )
            for ip, each in state.addresses.items()
            if each.state
        } | dict.fromkeys(state.spare, AddressStatus(state="disabled"))
        failing = (machine.name for machine in state.machines.values() if machine.failures)
        errors = state.supply.error, state.claims.error, state.publisher.error
        keep(state, self._ctx)
        self._ctx.patch_status(
            self._pool,
            ips=ips or None,
            assignable_nodes=tuple(sorted(each.name for each in state.waiting().values())) or None,
            node_errors=tuple(sorted(failing)) or None,
            error="; ".join(filter(None, errors)) or None,
        )
