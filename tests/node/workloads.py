"""Work for an installation on the node."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from kubeshard_cli.sandbox.waiting import wait_for
from tests.node.images import IDLE
from tests.node.release import PATIENCE
from tests.support.objects import becomes


def idle_container(**fields):
    return {"name": "main", "image": IDLE, **fields}


def expect_phase(ns, group, phase):
    becomes(lambda: ns.status("podgroups", group).get("phase"), phase, PATIENCE)


def expect_a_group_to_run(ns, name):
    ns.group(name, 1)
    ns.pod(name, name, containers=[idle_container()])
    expect_phase(ns, name, "Running")


@contextmanager
def continuous_change(ns):
    """Makes PodGroups throughout, and then expects each of them to have been reconciled.

    A group never changes after it has got its pod, so no later change can make up for a lost one.
    """
    stopping, made = threading.Event(), []

    def make_groups():
        for name in map("group-{}".format, itertools.count()):
            ns.group(name, 1)
            ns.pod(name, name, schedulerName="none")
            made.append(name)
            if stopping.wait(0.2):
                break

    def left_behind():
        phases = {
            g["metadata"]["name"]: g.get("status", {}).get("phase") for g in ns.items("podgroups")
        }
        return {name: phases[name] for name in made if phases[name] != "Scheduling"}

    with ThreadPoolExecutor() as threads:
        making = threads.submit(make_groups)
        try:
            wait_for(lambda: made, "the first change")
            yield
        finally:
            stopping.set()
        making.result()
    becomes(left_behind, {}, PATIENCE)
