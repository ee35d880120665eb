"""A pool's decisions, with time in the test's hands."""

import math

from hypothesis import given
from hypothesis import strategies as st

from kubeshard.providers import ARecord, NotFound, ProviderError, changes_for
from kubeshard_workers.controllers.flipop.planning import next_assignment_at, plan
from kubeshard_workers.controllers.flipop.pool_state import PoolState


def pool(nodes, **holders):
    state = PoolState("uid", "cloud")
    state.use(list(holders))
    enable(state, nodes)
    for ip, holder in holders.items():
        state.checked(ip, holder, 0)
    return state


def enable(state, nodes):
    state.enable({name: name for name in nodes}, 0)


def test_unattached_addresses_go_first_then_the_longest_idle():
    state = pool("abwxyz", p="b", q="a", r="", s="")
    enable(state, "bwxyz")
    enable(state, "wxyz")
    assert plan(state, 0, 0) == list(zip("srqp", "wxyz", strict=True))


def test_a_node_that_lost_its_address_goes_first_then_the_longest_enabled():
    state = pool("yz", p="z", q="", r="")
    enable(state, "ayz")
    state.checked("p", "", 0)
    assert [node for _, node in plan(state, 0, 0)] == ["z", "y", "a"]


def test_adopting_an_address_requeues_only_its_old_holder():
    state = pool("ab", p="a")
    state.checked("p", "b", 0)
    assert {name: each.lost_its_ip for name, each in state.waiting().items()} == {"a": True}


def test_failures_back_off_further_each_time_and_forget_no_node():
    state, now, waits = pool("a", p=""), 0, []
    for _ in range(4):
        [(ip, node)] = plan(state, 1000, now)
        state.assigned(ip, node, ProviderError("no"), now)
        state.checked(ip, "", now)
        waits.append(next_assignment_at(state, 1000) - now)
        now += waits[-1]
        assert plan(state, 1000, now - 1) == []
    assert waits == [60, 300, 600, 600]


def test_only_not_found_withdraws_an_unreadable_address():
    state = pool("a", p="a")
    state.checked("p", ProviderError("HTTP 500"), 0)
    assert (state.addresses["p"].state, state.addresses["p"].published) == ("error", True)
    state.checked("p", NotFound(), 0)
    assert (state.addresses["p"].published, list(state.waiting())) == (False, ["a"])


def test_nothing_moves_while_an_address_is_unknown():
    state = pool("a", p="")
    state.use(["p", "q"])
    assert (plan(state, 0, 0), next_assignment_at(state, 0)) == ([], math.inf)


addresses = st.sampled_from("abcde")


@given(st.lists(st.tuples(addresses, st.sampled_from([1, 2]))), st.sets(addresses))
def test_changes_converge_never_dip_and_then_stop(stored, wanted):
    records = {str(n): ARecord(str(n), *each) for n, each in enumerate(stored)}
    right = wanted & {record.ip for record in records.values()}
    update, create, delete = changes_for(records.values(), sorted(wanted), 1)
    for number, ip in [*update, *((f"new {ip}", ip) for ip in create), *((n, "") for n in delete)]:
        records[number] = ARecord(number, ip, 1)
        assert right <= {record.ip for record in records.values()}
    left = [record for record in records.values() if record.ip]
    assert sorted((each.ip, each.ttl) for each in left) == [(ip, 1) for ip in sorted(wanted)]
    assert changes_for(left, sorted(wanted), 1) == ([], [], [])


def test_a_shortened_message_keeps_its_start_and_its_cause():
    message = str(ProviderError(f"HTTP 422: {'x' * 5000}: the region is full"))
    assert len(message) <= 1000
    assert (message[:9], message[-18:]) == ("HTTP 422:", "the region is full")
