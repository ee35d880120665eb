"""For random narrow views and random writes, an object changes only where the caller said."""

import contextlib
import copy
import random
import types
from collections import Counter

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from kubeshard import ApiError, Controller, Fields, FullMetadata, Resource, field
from tests.engine.writes.samples import SAMPLES

MAPS = ("labels", "annotations", "matchLabels", "requests", "pools")
ROUNDS = 100


class Owner(Resource, api="v1", kind="ConfigMap"):
    pass


def steps_of(path):
    return [int(step) if step.isdigit() else step for step in path.split(".")]


def at(value, steps):
    for step in steps:
        value = value[step]
    return value


def narrow_type(rng, name, values, needed):
    """A type for all of `values` with some of their fields, always with those on `needed`."""
    if isinstance(values[0], list):
        items = [item for value in values for item in value]
        return tuple[narrow_type(rng, "item", items, needed[1:]), ...]
    if not isinstance(values[0], dict):
        return type(values[0])
    if name in MAPS:
        entries = [each for value in values for each in value.values()]
        return dict[str, narrow_type(rng, "entry", entries, needed[1:])]
    return narrow_struct(rng, Fields, values, needed)


def narrow_struct(rng, base, values, needed, **options):
    fields = {}
    for name in sorted({name for value in values for name in value if value[name]}):
        is_needed = [name] == needed[:1]
        if is_needed or rng.random() < (0.8 if name in ("name", "type") else 0.35):
            inner = [value[name] for value in values if value.get(name)]
            fields[name] = narrow_type(rng, name, inner, needed[1:] if is_needed else [])
    body = {name: field(name=name, default=None) for name in fields}
    body["__annotations__"] = {name: kind | None for name, kind in fields.items()}
    if base is Resource:
        body["__annotations__"]["metadata"] = FullMetadata
    return types.new_class("Narrow", (base,), options, lambda namespace: namespace.update(body))


def last_to_front(items):
    return [items[-1], *items[:-1]]


def random_edit(rng, sample, mark):
    """A path, and a function from the value there to the new one."""
    sort = rng.choice(["text", "text", "number", "list", "list", "label"])
    if sort == "label":
        return ["metadata", "labels", "mine"], lambda _: mark
    if sort == "text":
        return steps_of(rng.choice(sample.texts)), lambda _: mark
    if sort == "number":
        return steps_of(rng.choice(sample.numbers)), lambda _: 100 + len(mark)
    path, item = rng.choice(sorted(sample.lists.items()))
    changes = [lambda old: [*old, item], lambda old: old[1:], last_to_front]
    return steps_of(path), changes[0] if mark == "theirs" else rng.choice(changes)


def edited(obj, steps, change):
    result = copy.deepcopy(obj)
    at(result, steps[:-1])[steps[-1]] = change(at(obj, steps))
    return result


def with_structs(value, steps, change):
    """The edit as an author makes it with `replace`."""
    if not steps:
        return change(list(value) if isinstance(value, tuple) else value)
    step, rest = steps[0], steps[1:]
    if isinstance(value, tuple):
        return (*value[:step], with_structs(value[step], rest, change), *value[step + 1 :])
    if isinstance(value, dict):
        return value | {step: with_structs(value[step], rest, change)}
    return replace(value, **{step: with_structs(getattr(value, step), rest, change)})


def with_dictionaries(live, steps, change):
    """The edit as an author writes it out, naming other items of a list by their key alone."""

    def key_of(item):
        if not isinstance(item, dict):
            return item
        return next(({k: item[k]} for k in ("name", "type") if k in item), item)

    if not steps:
        new = change(live)
        return [key_of(e) if e in live else e for e in new] if isinstance(new, list) else new
    inner = with_dictionaries(live[steps[0]], steps[1:], change)
    if isinstance(live, dict):
        return {steps[0]: inner}
    return [key_of(e) | inner if i == steps[0] else key_of(e) for i, e in enumerate(live)]


def comparable(obj):
    metadata = obj["metadata"]
    kept = {name: metadata.get(name) for name in ("labels", "annotations", "finalizers")}
    return obj | {"metadata": kept}


def without_null_times(value):
    if isinstance(value, dict):
        return {k: without_null_times(v) for k, v in value.items() if v is not None}
    return list(map(without_null_times, value)) if isinstance(value, list) else value


class Round:
    def __init__(self, ns, sample, rng, name):
        self.server, self.sample, self.rng = ns.server, sample, rng
        served = ns.server.cluster.discovery.find(sample.api, sample.kind)
        self.name = f"{ns.name}/{name}" if served.namespaced else f"{ns.name}-{name}"
        self.path, self.key = served.item(self.name), self.name
        self.steps, self.change = random_edit(rng, sample, "mine")
        self.is_status = self.steps[0] == "status"
        self.is_owned = served.namespaced and not self.is_status and rng.random() < 0.4
        metadata = {
            "name": self.name.rpartition("/")[2],
            "labels": {"mine": "old", "app.kubernetes.io/managed-by": "narrow"},
            "annotations": {"kept": "yes"},
        }
        if self.is_owned:
            uid = ns.create("configmaps", name)["metadata"]["uid"]
            reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}
            metadata["ownerReferences"] = [reference | {"controller": True}]
        head = {"apiVersion": sample.api, "kind": sample.kind, "metadata": metadata}
        self.server.call("POST", served.collection(ns.name), head | sample.body)
        self.server.call("PATCH", f"{self.path}/status", {"status": sample.body["status"]})

    def live(self):
        return without_null_times(self.server.call("GET", self.path))

    def controller(self, live, style):
        declared = (
            self.steps
            if style == "structs" or self.rng.random() < 0.5
            else self.steps[: 1 + self.is_status]
        )
        content = {name: live[name] for name in ("spec", "status")}
        kind = {"api": self.sample.api, "kind": self.sample.kind}
        self.view = narrow_struct(self.rng, Resource, [content], declared, **kind)
        if self.is_owned:
            return Controller("narrow", Owner, owns=[self.view])
        return Controller("narrow", self.view, finalizer="example.com/narrow")

    def edit_meanwhile(self, live, style):
        steps, change = random_edit(self.rng, self.sample, "theirs")
        is_list = isinstance(at(live, steps), list)
        # A list that is written out in full states its items, whatever the view has seen.
        if style != "structs" and steps[0] == self.steps[0] and (is_list or len(steps) > 2):
            return live
        if is_list and steps == self.steps:
            self.change = lambda _: "it must not be written"
        self.server.call(
            "PUT", self.path + "/status" * (steps[0] == "status"), edited(live, steps, change)
        )
        return self.live()

    def write(self, ctx, obj, live, style, change):
        steps = self.steps[self.is_status :]
        write = ctx.patch_status if self.is_status else ctx.patch
        if style == "dictionaries":
            write(obj, **with_dictionaries(at(live, self.steps[: self.is_status]), steps, change))
            return
        top = getattr(obj.status if self.is_status else obj, steps[0])
        seen = at(to_builtins(obj), self.steps)
        if change is last_to_front and len(set(map(str, seen))) < len(seen):
            self.change = change = list  # the view cannot say which of two equal items moves
        value = with_structs(top, steps[1:], change)
        if style == "structs" or self.is_status:
            write(obj, **{steps[0]: value})
        else:
            ctx.client().patch(self.view, self.name, self._for_client(value))

    def _for_client(self, value):
        """Only the way to the edit, on which a list is the view's own."""
        patch = {}
        node, steps = patch, self.steps
        while len(steps) > 1 and not isinstance(value, tuple):
            node = node.setdefault(steps[0], {})
            value = value[steps[1]] if isinstance(value, dict) else getattr(value, steps[1])
            steps = steps[1:]
        node[steps[0]] = value
        return patch


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.kind)
def test_a_write_changes_only_what_it_names_or_is_refused_unsent(one_pass, ns, sample):
    results = Counter()
    for seed in range(ROUNDS):
        rng = random.Random(f"{sample.kind} {seed}")
        this = Round(ns, sample, rng, f"round-{seed}")
        style = rng.choice(
            ["structs", "structs", "structs", "dictionaries", "dictionaries", "client"]
        )
        read, change = this.live(), this.change
        controller = this.controller(read, style if style == "dictionaries" else "structs")
        try:
            with one_pass(controller, this.key) as ctx:
                obj = ctx.one(this.view)
                before = this.edit_meanwhile(read, style) if rng.random() < 0.35 else read
                try:
                    with ctx.outside() if rng.random() < 0.5 else contextlib.nullcontext():
                        pass
                    this.write(ctx, obj, read, style, change)
                    result, expected = "written", edited(before, this.steps, this.change)
                except TypeError as refusal:
                    assert "lose fields" in str(refusal) or "erase the others" in str(refusal)
                    assert not one_pass.writes or before is not read, seed
                    result, expected = "refused", before
                except ApiError as error:
                    assert (error.reason, before is not read) == ("Conflict", True), (seed, error)
                    result, expected = "conflict", before
                assert comparable(this.live()) == comparable(expected), (seed, style, this.steps)
                if (
                    result == "written"
                    and before is read
                    and not this.is_owned
                    and style != "client"
                ):
                    ctx.add_finalizer(obj)
                    with_finalizer = comparable(expected)
                    with_finalizer["metadata"]["finalizers"] = ["example.com/narrow"]
                    assert comparable(this.live()) == with_finalizer, seed
                    ctx.remove_finalizer(obj)
                    assert comparable(this.live()) == comparable(expected), seed
            results[result] += 1
        finally:
            ns.server.call("PATCH", this.path, {"metadata": {"finalizers": None}})
            ns.server.call("DELETE", this.path)
    print(results)
    assert results["written"] > ROUNDS * 0.6, "refusing everything would be too easy"
    assert results["refused"] and results["conflict"]
