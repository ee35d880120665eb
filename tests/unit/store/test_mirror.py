import random

from kubeshard.api.view import Entry
from kubeshard.store.cache import mirror
from kubeshard.store.cache.mirror import Mirror


def entries(value):
    return [Entry(["key"], bytes([value]), b"")]


def test_it_remembers_nearly_all_of_20_000_objects():
    remembered, names = Mirror(), [f"shop/pod-{n}" for n in range(20_000)]
    assert all(remembered.note(name, entries(0)) for name in names)
    assert sum(remembered.note(name, entries(0)) for name in names) < 200


def test_a_change_is_never_dropped_however_crowded_the_table_is(monkeypatch):
    remembered = Mirror()  # it makes the table, which other tests share, at its real size
    monkeypatch.setattr(mirror, "_PAIRS", 2)
    chance, latest, dropped = random.Random(1), {}, 0
    for _ in range(20_000):
        name, value = f"pod-{chance.randrange(6)}", chance.randrange(3)
        if not remembered.note(name, entries(value)):
            assert latest[name] == value
            dropped += 1
        latest[name] = value
    assert dropped > 1000
