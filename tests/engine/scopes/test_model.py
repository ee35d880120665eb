"""Random scopes come and go while objects change, the watch lags or relists, and processes restart.

The model is each object's history. Every read must show a state of each object that is no older
than the scope, and no older than the read before. In the end each key must have seen the truth,
although it runs only when it is woken.
"""

import random
from collections import defaultdict
from contextlib import suppress

import pytest

from kubeshard.errors import KubeshardError
from tests.engine.scopes.rig import CONTROLLER

OBJECTS, KEYS = "abcde", ["k0", "k1", "k2", "k3", "k4"]
SELECTORS = {
    "": lambda labels: True,
    "x=1": lambda labels: labels.get("x") == "1",
    "x=2": lambda labels: labels.get("x") == "2",
    "x!=1": lambda labels: labels.get("x") != "1",
    "x in (1,2),y": lambda labels: "x" in labels and "y" in labels,
    "!y": lambda labels: "y" not in labels,
    "y>1": lambda labels: labels.get("y") == "2",
}


class Model:
    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.history = {name: [None] for name in OBJECTS}
        self.floors = {}
        """By scope and object, the earliest place in its history that a read may show."""
        self.complete_reads = 0
        rig.on_read = self.check_read

    def values(self, asked, name):
        """What the scope has of the object at each place in its history."""
        scope = asked.scope
        is_named = scope.names is None or name in scope.names
        return [
            state[1] if state and is_named and SELECTORS[scope.selector](state[0]) else None
            for state in self.history[name]
        ]

    def truth(self, asked):
        return {name: value for name in OBJECTS if (value := self.values(asked, name)[-1])}

    def check_read(self, key, asked, found):
        if found is None:
            return
        self.complete_reads += 1
        floors = self.floors[asked.id]
        for name in key[-1] if "/" in key else OBJECTS:
            possible = self.values(asked, name)[floors[name] :]
            assert found.get(name) in possible, (asked.scope, name)
            floors[name] += possible.index(found.get(name))

    def change_object(self):
        name, ns = self.random.choice(OBJECTS), self.rig.ns
        history = self.history[name]
        labels = {key: self.random.choice([None, "1", "2"]) for key in "xy"}
        state = {key: value for key, value in labels.items() if value}, str(len(history))
        if history[-1] is None:
            ns.create("configmaps", name, {"labels": state[0]}, data={"v": state[1]})
        elif self.random.random() < 0.3:
            state = ns.delete("configmaps", name)
        else:
            ns.patch("configmaps", name, metadata={"labels": labels}, data={"v": state[1]})
        history.append(state)

    def change_scope(self):
        key, selector = self.random.choice(KEYS), self.random.choice(list(SELECTORS))
        names = self.random.choice([None, None, ("a",), ("b", "c")])
        self.choose(key, self.rig.scope(selector, names) if self.random.random() < 0.8 else None)

    def choose(self, key, asked):
        if asked and not self.rig.is_asked_for(asked):
            self.floors[asked.id] = {name: len(self.history[name]) - 1 for name in OBJECTS}
        self.rig.choose(key, asked)
        self.rig.run_passes()

    def flush(self):
        self.rig.flush()
        for key, asked in list(self.rig.scopes.items()):  # as the controller's own view would
            self.choose(key, asked)
        # Nothing remembers the keys of objects that have gone meanwhile.
        self.rig.seen = {key: seen for key, seen in self.rig.seen.items() if "/" not in key}

    def step(self):
        rig = self.rig
        steps = {
            self.change_object: 40,
            self.change_scope: 20,
            lambda: rig.allow(self.random.randint(1, 4)): 15,
            rig.expire_unused_scopes: 8,
            rig.restart_producer: 3,
            rig.expire_checkpoints: 3,
            self.flush: 0.5,
        }
        self.random.choices(list(steps), list(steps.values()))[0]()
        rig.heartbeat()
        rig.run_passes()

    def seen(self):
        """The key `all` is not woken when an object only changes. That object's own key is."""
        seen = {key: self.rig.seen.get(key) for key in KEYS if self.rig.scopes.get(key)}
        merged = defaultdict(str)
        for key, found in self.rig.seen.items():
            merged.update((found or {}) if "/" in key else {})
        return seen | {"all": sorted(self.rig.seen["all"] or ()), "each": dict(merged)}

    def expected(self):
        truths = {key: self.truth(asked) for key, asked in self.rig.scopes.items() if asked}
        return truths | {"all": sorted(truths["all"]), "each": truths["all"]}

    def settle(self):
        self.rig.allow(10**9)
        chosen = {name for each in self.rig.scopes.values() if each for name in self.truth(each)}

        def state():
            self.rig.expire_unused_scopes()
            return self.seen(), self.rig.cached()

        with suppress(KubeshardError):
            self.rig.run_until(lambda: state() == (self.expected(), chosen), "the truth")
        assert state() == (self.expected(), chosen)
        self.rig.allow(0)


@pytest.mark.parametrize("seed", range(3))
def test_scopes_never_go_back_in_time_and_their_keys_end_with_the_truth(rig, seed):
    model = Model(rig, seed)
    model.choose("all", rig.scope("x=1", wakes=(CONTROLLER, "all/")))
    for _ in range(8):
        for _ in range(30):
            model.step()
        model.settle()
    assert model.complete_reads > 50
