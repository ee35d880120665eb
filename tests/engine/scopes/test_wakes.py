from kubeshard.store.messages import decode
from kubeshard.store.workqueue.messages import NamedObject
from tests.engine.scopes.rig import CONTROLLER


def test_the_claim_of_an_objects_key_brings_it_only_if_it_is_in_the_scope(rig):
    for name in "ab":
        rig.ns.create("configmaps", name, data={"v": name})
        rig.choose(name, rig.scope(names=(name,), wakes=(CONTROLLER, f"{name}/")))
    rig.run_until(lambda: rig.seen["a"] and rig.seen["b"], "the scopes")
    rig.run_passes()

    def brought(key):
        with rig.claim(key) as claim:
            [named] = decode(list[NamedObject], claim.named_objects)
        return named.body and rig.values(rig.scopes["a"], [named.body])

    assert brought(f"a/{rig.ns.name}/a") == {"a": "a"}
    assert brought(f"a/{rig.ns.name}/b") == b""
