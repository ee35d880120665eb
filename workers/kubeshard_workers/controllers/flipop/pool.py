"""One pass over a FloatingIPPool: buy, check, assign, publish, annotate, report."""

import math
import time
from ipaddress import ip_address

from msgspec.structs import replace

from kubeshard import Context, Key
from kubeshard.nodematch import match_problem, survey
from kubeshard.providers import DNSProvider, IPProvider, ProviderError
from kubeshard_workers.controllers.flipop.annotations import annotate
from kubeshard_workers.controllers.flipop.calls import Calls, Invalid
from kubeshard_workers.controllers.flipop.dns import Publisher, check_target, is_ipv4
from kubeshard_workers.controllers.flipop.planning import next_assignment_at, plan
from kubeshard_workers.controllers.flipop.pool_state import ACTIVE, PoolState
from kubeshard_workers.controllers.flipop.supply import keep, top_up
from kubeshard_workers.controllers.flipop.views import AddressStatus, FloatingIPPool

_DEFAULT_TTL = 60


def reconcile_pool(_: Key, ctx: Context) -> None:
    pool = ctx.one(FloatingIPPool)
    state = known = ctx.recall(PoolState)
    if pool is None:
        _warn_of_leak(known, ctx)
        ctx.put(None)
        return
    if state is None or (state.uid, state.provider) != (pool.metadata.uid, pool.spec.provider):
        state = PoolState(pool.metadata.uid, pool.spec.provider)
        state.resume_from(pool.status.ips, time.time())
    elif state.supply.unrecorded:
        keep(state, ctx)  # the worker that held the copy may have gone
    try:
        one_pass = _Pass(pool, state, ctx)
    except Invalid as error:
        ctx.patch_status(pool, error=str(error), ips=None, assignable_nodes=None, node_errors=None)
        return
    if state is not known:
        _warn_of_leak(known, ctx)
    one_pass.run()


def _warn_of_leak(state: PoolState | None, ctx: Context) -> None:
    if state and state.supply.unrecorded:
        ctx.log.error("release these by hand: no pool lists them", ips=state.supply.unrecorded)


class _Pass:
    def __init__(self, pool: FloatingIPPool, state: PoolState, ctx: Context) -> None:
        """Raises `Invalid`."""
        self._pool, self._state, self._ctx = pool, state, ctx
        spec = pool.spec
        self._can_publish = False
        self._cool_off = spec.assignment_cool_off_seconds
        self._calls = Calls(spec.provider, ctx, state.calls, state.provider_memory)
        if not isinstance(self._calls.provider, IPProvider):
            raise Invalid(f'provider "{spec.provider}" does not provide floating IPs')
        if not (spec.ips or spec.desired_ips):
            raise Invalid("ips or desiredIPs must be provided")
        if problem := match_problem(spec.match):
            raise Invalid(f"Error {problem}")
        self._target = target = spec.dns_record_set
        if target:
            name = target.provider or spec.provider
            self._target = replace(target, provider=name, ttl=target.ttl or _DEFAULT_TTL)
            self._dns = Calls(name, ctx, state.calls, {})
            if not isinstance(self._dns.provider, DNSProvider):
                raise Invalid("FloatingIPPool dns referenced provider without dns capability")
            if target.zone and target.record_name:
                check_target(target)
        for ip in spec.ips:
            try:
                ip_address(ip)
            except ValueError:
                raise Invalid(f"{ip[:70]!r} in ips is not an IP address") from None

    def run(self) -> None:
        state, ctx, spec = self._state, self._ctx, self._pool.spec
        nodes, enabled = survey(ctx, spec.match, relied_on=state.annotated)
        try:
            listed = list(dict.fromkeys(top_up(self._pool, state, self._calls, ctx)))
            in_use = spec.desired_ips or len(listed)
            state.use(listed[:in_use])
            state.spare, state.desired = listed[in_use:], spec.desired_ips
            names = {node.spec.provider_id: node.metadata.name for node in reversed(enabled)}
            state.enable(names, time.time())
            if ctx.after_stray:
                state.publisher.doubt()
                for address in state.addresses.values():
                    address.check_at = 0
            self._check()
            self._assign()
            self._publish()
            self._set_timer()
            try:
                annotate(state, nodes, ctx)
            finally:
                self._report()
        finally:
            keep(state, ctx)

    def _check(self) -> None:
        state, calls = self._state, self._calls
        calls.session.urgent = any(
            each.state not in ("", ACTIVE) for each in state.addresses.values()
        )
        for ip, address in sorted(state.addresses.items(), key=lambda item: item[1].check_at):
            if address.check_at <= time.time():
                answer: str | ProviderError
                try:
                    answer = calls.make("IPToProviderID", calls.provider.ip_to_provider_id, ip)
                except ProviderError as error:
                    answer = error
                state.checked(ip, answer, time.time())
        calls.session.urgent = True

    def _assign(self) -> None:
        state, calls = self._state, self._calls
        for ip, target in plan(state, self._cool_off, time.time()):
            if time.time() < state.assigned_at + self._cool_off:
                return
            # If this worker dies in the call, the next asks the provider what became of it.
            address = state.addresses[ip]
            check_at, address.check_at = address.check_at, 0
            keep(state, self._ctx)
            failure = None
            try:
                calls.make("AssignIP", calls.provider.assign_ip, ip, target)
            except ProviderError as error:
                failure = error
            address.check_at = check_at
            state.assigned(ip, target, failure, time.time())
            self._ctx.log.info(
                "assigning a floating IP",
                ip=ip,
                node=state.machines[target].name,
                outcome=str(failure or "done"),
            )

    def _publish(self) -> None:
        state, target = self._state, self._target
        if not (target and target.zone and target.record_name):
            if target and state.publisher.target != target:
                self._ctx.log.warning("DNS is skipped: dnsRecordSet lacks a zone or a recordName")
            state.publisher, state.fqdn = Publisher(target), ""
            return
        state.fqdn = self._dns.provider.record_name_and_zone_to_fqdn(
            target.zone, target.record_name
        )
        ips = [ip for ip, each in state.addresses.items() if each.published and is_ipv4(ip)]
        # Stale records are better than a cached NXDOMAIN.
        self._can_publish = bool(ips) and all(each.seen for each in state.addresses.values())
        if self._can_publish:
            state.publisher.want(target, ips)
            if state.publisher.is_due:
                keep(state, self._ctx)  # so that a write that is cut short is made again
                state.publisher.write(self._dns)

    def _set_timer(self) -> None:
        state = self._state
        due = min(
            state.supply.due,
            state.publisher.due if self._can_publish else math.inf,
            next_assignment_at(state, self._cool_off),
            *(address.check_at for address in state.addresses.values()),
        )
        if due < math.inf:
            self._ctx.again_after(due - time.time())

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
        keep(state, self._ctx)
        self._ctx.patch_status(
            self._pool,
            ips=ips or None,
            assignable_nodes=tuple(sorted(each.name for each in state.waiting().values())) or None,
            node_errors=tuple(sorted(failing)) or None,
            error=state.supply.error or state.publisher.error or None,
        )
