"""The doubles that authors test their own controllers with."""

import pytest

from kubeshard import owners
from kubeshard.owners import OwnerKey
from kubeshard.testing import FakeContext, FakeOwnerFetcher, FakeWorkQueue, NilOwnerFetcher
from kubeshard_workers.controllers.podgroup import report_phase
from kubeshard_workers.controllers.podgroup.views import Pod, PodGroup


def test_the_fake_context_runs_a_bundled_reconcile():
    ctx, created = FakeContext(), {"name": "g", "creationTimestamp": "2027-01-01T00:00:00Z"}
    group = ctx.add(PodGroup, {"metadata": created, "spec": {"minMember": 1}})
    ctx.add(Pod, {"metadata": {"name": "p"}, "status": {"phase": "Succeeded"}})
    report_phase(group, ctx)
    assert ctx.statuses == [{"phase": "Finished", "succeeded": 1}]


def test_the_doubles():
    key = OwnerKey("apps/v1", "ReplicaSet", "default", "web")
    assert [FakeOwnerFetcher().top_owner(each) for each in (key, None)] == [key, None]
    with pytest.raises(owners.NodeInvalidOwner, match=r"^node is not a valid owner$"):
        FakeOwnerFetcher().top_owner(key._replace(kind="Node"))
    assert NilOwnerFetcher().top_owner(key._replace(kind="Node")) is None


def test_the_fake_work_queue_keeps_nothing():
    queue = FakeWorkQueue()
    for operation in (queue.add, queue.add_rate_limited, queue.done, queue.forget):
        operation("key")
    queue.add_after("key", 0)
    queue.shut_down_with_drain()
    assert (len(queue), queue.get(), queue.num_requeues("key")) == (0, (None, False), 0)
    assert queue.shutting_down
