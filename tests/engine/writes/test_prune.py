"""`prune` deletes what a pass does not apply, and nothing on doubtful evidence."""

import itertools
from contextlib import suppress

import pytest

from kubeshard import ApiError, Controller, Fields, FullMetadata, Resource
from kubeshard.errors import Incomplete
from kubeshard.reconcile import applying, dependents
from kubeshard.reconcile.ownership import owner_reference
from kubeshard.reconcile.run import run_reconcile
from tests.engine.writes.samples import API
from tests.support.objects import container


class Spec(Fields):
    size: int = 0


class Widget(Resource, api=API):
    spec: Spec


class Finalized(Widget):
    metadata: FullMetadata


class ConfigMap(Resource, api="v1"):
    pass


class Secret(Resource, api="v1"):
    pass


class Pod(Resource, api="v1"):
    pass


def named(*names):
    return [{"metadata": {"name": name}} for name in names]


class World:
    """One owner, whose passes each run the function that the test gives."""

    def __init__(self, one_pass, ns):
        self.one_pass, self.ns = one_pass, ns
        self.reference = owner_reference(Widget.from_dict(ns.widget("w", size=1)))

    def run(self, function, name="pruner", **options):
        controller = Controller(name, Widget, owns=[ConfigMap, Secret], **options)
        controller.reconcile(lambda _, ctx: function(ctx))
        with self.one_pass(controller, f"{self.ns.name}/w"):
            run_reconcile(self.one_pass.current)

    def keep(self, *names, **options):
        self.run(lambda ctx: (ctx.apply(ConfigMap, named(*names)), ctx.prune(ConfigMap)), **options)

    @property
    def names(self):
        return {each["metadata"]["name"] for each in self.ns.items("configmaps")}


@pytest.fixture
def world(one_pass, ns):
    made = World(one_pass, ns)
    made.keep("a", "b", "c")
    return made


def test_what_needed_no_request_stays_wherever_prune_is_called(world):
    world.run(lambda ctx: (ctx.prune(ConfigMap), ctx.apply(ConfigMap, named("a", "b"))))
    assert world.one_pass.writes == [("DELETE", world.ns.path("configmaps", "c"))]
    world.keep("a", "b")
    assert world.one_pass.requests == []
    world.keep()
    assert world.names == set()


def test_a_pass_that_fails_halfway_prunes_nothing_even_if_it_catches_the_error(world):
    def raises(ctx):
        ctx.prune(ConfigMap)
        ctx.apply(ConfigMap, named("a"))
        raise KeyError("b")

    def catches(ctx):
        with suppress(ApiError):
            for manifest in named("a", "NOT VALID", "b", "c"):
                ctx.apply(ConfigMap, manifest)
        ctx.prune(ConfigMap)

    for function, error in [(raises, KeyError), (catches, ApiError)]:
        with pytest.raises(error):
            world.run(function)
        assert world.names == {"a", "b", "c"}


def test_a_pass_that_catches_an_incomplete_view_prunes_nothing(world):
    def carries_on(ctx):
        with suppress(Incomplete):
            ctx.watch(Pod).all()  # no producer runs here, so it is never listed
        ctx.prune(ConfigMap)

    world.run(carries_on, asks=[Pod])
    assert world.names == {"a", "b", "c"}


def test_an_old_object_stays_while_its_successor_is_refused(world):
    with pytest.raises(ApiError, match="2 objects could not be applied"):
        world.keep("NOT VALID", "NOR THIS", "d")
    assert world.names == {"a", "b", "c", "d"}


def test_what_create_has_made_or_names_is_not_pruned(world):
    world.run(lambda ctx: (ctx.create(ConfigMap, named("a", "once")), ctx.prune(ConfigMap)))
    assert world.names == {"a", "once"}
    world.keep()
    assert world.names == {"once"}


def test_a_pass_that_leaves_manifests_for_the_next_prunes_nothing(world, monkeypatch):
    monkeypatch.setattr(dependents, "MOST_CREATED_BYTES", 1)
    world.run(lambda ctx: (ctx.create(ConfigMap, named(*"xyzabc")), ctx.prune(ConfigMap)))
    assert world.names == {"a", "b", "c", "x"}


def test_a_list_that_outlasts_the_pass_is_finished_by_the_next(world, monkeypatch):
    monkeypatch.setattr(applying, "_SHARE_OF_TIME", 0)
    wanted = [f"n{number}" for number in range(40)]
    world.keep(*wanted)
    assert world.names == {"a", "b", "c", *wanted[:32]}
    assert world.one_pass.current.schedule.delay == 0
    monkeypatch.undo()
    world.keep(*wanted)
    assert world.names == set(wanted)


def test_nothing_is_pruned_by_a_spec_that_is_out_of_date(world):
    def saves_a_result(ctx):
        with ctx.outside():  # which lets other writes land although the owner has changed
            world.ns.patch("widgets", "w", spec={"size": 3})
        ctx.prune(ConfigMap)

    with pytest.raises(ApiError, match="has changed meanwhile"):
        world.run(saves_a_result)
    assert world.names == {"a", "b", "c"}

    world.run(lambda ctx: (ctx.patch(ctx.one(Widget), spec={"size": 0}), ctx.prune(ConfigMap)))
    assert world.names == set()


def test_an_object_that_the_owner_has_lost_since_it_was_cached_is_not_pruned(world):
    def prune_from_a_stale_cache(ctx):
        world.ns.patch("configmaps", "a", metadata={"ownerReferences": None})
        world.ns.delete("configmaps", "b")
        world.ns.create("configmaps", "b")
        ctx.prune(ConfigMap)

    world.run(prune_from_a_stale_cache)
    assert world.names == {"a", "b"}


def test_an_owner_that_is_deleted_without_its_dependents_prunes_nothing(world):
    world.ns.server.call("DELETE", world.ns.path("widgets", "w"), {"propagationPolicy": "Orphan"})
    world.keep()
    world.ns.patch("widgets", "w", metadata={"finalizers": None})
    assert world.names == {"a", "b", "c"}


def test_a_finalizer_stays_until_all_is_pruned(one_pass, ns, world, monkeypatch):
    monkeypatch.setattr(dependents, "MOST_WRITES", 2)
    controller = Controller("pruner", Finalized, owns=[ConfigMap], finalizer="a.dev/pruner")
    controller.reconcile(lambda *_: None)
    controller.finalize(lambda _, ctx: ctx.prune(ConfigMap))
    ns.patch("widgets", "w", metadata={"finalizers": [controller.finalizer]})
    ns.delete("widgets", "w")
    for left in (1, 0):
        with one_pass(controller, f"{ns.name}/w"):
            run_reconcile(one_pass.current)
        assert len(world.names) == len(ns.items("widgets")) == left


def test_another_programs_objects_are_adopted_but_not_another_controllers(world):
    def made_by_kopf(plural, name, **fields):
        metadata = {"name": name, "ownerReferences": [world.reference]}
        path = f"{world.ns.path(plural)}?fieldManager=kopf"
        world.ns.server.call("POST", path, {"metadata": metadata, **fields})

    made_by_kopf("configmaps", "kept")
    made_by_kopf("configmaps", "left-over")
    made_by_kopf("secrets", "password", data={"value": "b2xk"})
    world.ns.create("configmaps", "unrelated")
    world.keep(name="labelled", labels={"mine": "yes"})
    assert len(world.names) == 6

    def take_over(ctx):
        assert ctx.create(Secret, named("password"))
        ctx.apply(ConfigMap, named("kept"))
        ctx.prune(ConfigMap)
        ctx.prune(Secret)

    world.run(take_over, name="successor")
    assert world.names == {"a", "b", "c", "kept", "unrelated"}
    assert world.ns.get("secrets", "password")["data"] == {"value": "b2xk"}


def test_what_kubernetes_makes_for_an_owner_is_not_adopted(one_pass, ns):
    class Controlled(Resource, api="v1", kind="ReplicationController"):
        pass

    path = f"/api/v1/namespaces/{ns.name}/replicationcontrollers"
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container()]}}
    made = ns.server.call("POST", path, {"metadata": {"name": "r"}, "spec": {"template": template}})
    metadata = {"name": "p", "ownerReferences": [owner_reference(Controlled.from_dict(made))]}
    pod = {"metadata": metadata, "spec": template["spec"]}
    ns.server.call("POST", f"{ns.path('pods')}?fieldManager=kube-controller-manager", pod)
    with one_pass(Controller("debugger", Controlled, owns=[Pod]), f"{ns.name}/r") as ctx:
        ctx.prune(Pod)
        one_pass.current.finish()
    ns.server.call("DELETE", f"{path}/r", {"propagationPolicy": "Background"})
    assert len(ns.items("pods")) == 1


def test_a_refused_delete_holds_up_no_other_and_keeps_its_backoff(world, monkeypatch):
    send, deletes = world.one_pass.cluster.request, itertools.count()

    def refuse_the_first_delete(method, *rest, **options):
        if method == "DELETE" and next(deletes) == 0:
            raise ApiError("a policy protects it", 403, "Forbidden")
        return send(method, *rest, **options)

    monkeypatch.setattr(world.one_pass.cluster, "request", refuse_the_first_delete)
    monkeypatch.setattr(dependents, "MOST_WRITES", 2)
    with pytest.raises(ApiError, match="a policy protects it"):
        world.keep()
    assert len(world.names) == 2
    assert not world.one_pass.current.schedule.is_set


def test_creates_beyond_the_limit_run_the_key_at_once_unless_the_pass_fails(world, monkeypatch):
    monkeypatch.setattr(dependents, "MOST_WRITES", 2)
    with pytest.raises(ApiError, match="422"):
        world.run(lambda ctx: ctx.create(ConfigMap, named(*"XYZ")))
    assert not world.one_pass.current.schedule.is_set
    world.run(lambda ctx: ctx.create(ConfigMap, named(*"xyz")))
    assert world.one_pass.current.schedule.delay == 0


def test_bytes_in_string_data_are_refused_and_not_stored_in_base64(world):
    secret = {"metadata": {"name": "s"}, "stringData": {"password": b"hunter2"}}
    with pytest.raises(TypeError, match="password is bytes"):
        world.run(lambda ctx: ctx.apply(Secret, secret))


def test_a_secret_is_read_only_if_this_worker_has_not_seen_its_version(world):
    def apply(ctx):
        ctx.apply(Secret, {"metadata": {"name": "s"}, "stringData": {"password": "1"}})

    def requests_of_a_pass():
        world.run(apply)
        return [method for method, path in world.one_pass.requests if "/secrets/" in path]

    assert [requests_of_a_pass(), requests_of_a_pass()] == [["PATCH"], []]
    applying._known_secrets.clear()
    assert [requests_of_a_pass(), requests_of_a_pass()] == [["GET"], []]
    world.ns.patch("secrets", "s", stringData={"password": "2"})
    assert requests_of_a_pass() == ["GET", "PATCH"]
