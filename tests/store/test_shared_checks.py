"""Passes that check their leases at the same time share a script, and each gets its own answer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kubeshard import Key
from kubeshard.errors import Fenced, ScriptError
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.expectations.messages import UPDATING, Expectation
from kubeshard.store.workqueue import during_pass
from kubeshard.store.workqueue.queue import WorkQueue
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import wait_for

WRITE = during_pass.Intent({"watch\nobject": Expectation(UPDATING)})


def test_a_lost_lease_or_a_script_error_stops_only_its_own_write(sandbox):
    client = (server := sandbox.redis(prepared=False)).client
    (store := Store(server.url, 1)).check(unused=True)
    enqueue(store, [Key("c", "x", f"k{n:02}") for n in range(24)])
    claims = WorkQueue(store, ["c"], {"x": []}).exchange(shards=[0], room=24).claims
    during_pass.before_acting(store, claims[0], WRITE)

    def check_together(claims):
        """Returns the errors by position, and how many scripts that took."""
        client.config_resetstat()
        client.execute_command("CLIENT", "PAUSE", 3000, "WRITE")
        with ThreadPoolExecutor(len(claims)) as pool:
            calls = [pool.submit(during_pass.before_acting, store, each, WRITE) for each in claims]
            waiting = during_pass._combiners[store]._waiting
            wait_for(lambda: len(waiting) >= len(claims) - 4, "the calls to line up", 2)
            client.execute_command("CLIENT", "UNPAUSE")
        errors = {at: type(each.exception()) for at, each in enumerate(calls) if each.exception()}
        return errors, client.info("commandstats")["cmdstat_evalsha"]["calls"]

    errors, scripts = check_together([*claims[:7], replace(claims[7], token="old"), *claims[8:]])
    assert errors == {7: Fenced} and scripts <= 8
    recorded = [client.exists(keys.EXPECTED.name(each.key.stored)) for each in claims]
    assert recorded == [at != 7 for at in range(24)]

    client.set(keys.EXPECTED.name(claims[7].key.stored), "not a hash")
    assert check_together(claims)[0] == {7: ScriptError}
