"""One namespace's backlog, slow passes or large batches do not keep another namespace waiting."""

import threading

from kubeshard import Controller, Key, Resource
from kubeshard.store.connection import Store
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from tests.support.installation import WIDGETS, logged
from tests.support.objects import Namespace, becomes
from tests.support.passes import OnePass
from tests.support.widget_controller import Widget


def test_a_key_does_not_wait_behind_another_namespaces_backlog(sandbox):
    store = Store(sandbox.redis(prepared=False).url, 1)
    store.check(unused=True)
    queue = WorkQueue(store, "c", {"things": []})
    enqueue(store, [Key("c", "things", f"noisy/{n}") for n in range(100)])
    enqueue(store, [Key("c", "things", f"quiet/{n}") for n in range(3)])
    order = [queue.exchange(shards=[0], room=1).claims[0].key.name[0] for _ in range(8)]
    assert "".join(order) == "nqnqnqnn"


def test_slow_passes_of_one_namespace_leave_a_thread_for_another(site, ns, tmp_path):
    (gate := tmp_path / "gate").touch()
    for index in range(24):
        ns.widget(f"w{index}", blockedBy=str(gate))
    _, worker = site.start_all(WIDGETS)
    becomes(lambda: len(logged(worker, "^pass$")), 16)
    with Namespace(site.server) as other:
        other.widget("w", value=1)
        other.expect_widget("w", value=1)
    assert sum(each["key"].startswith(ns.name) for each in logged(worker, "^pass$")) == 16
    gate.unlink()


def test_a_pass_sends_its_batches_while_other_passes_keep_every_sender_busy(site, ns):
    class ConfigMap(Resource, api="v1"):
        pass

    one_pass, done = OnePass(site.server, site.redis_server.url), threading.Event()
    others = [one_pass.cluster.senders.submit(done.wait, 20) for _ in range(100)]
    ns.widget("w")
    try:
        with one_pass(Controller("w", Widget, owns=[ConfigMap]), f"{ns.name}/w") as ctx:
            assert ctx.create(ConfigMap, [{"metadata": {"name": f"c{n}"}} for n in range(7)])
        assert not any(each.done() for each in others)
    finally:
        done.set()
