"""Each pass waits as if for a slow service."""

import time

from kubeshard import Controller, Fields, Resource


class Spec(Fields):
    min_member: int = 0


class PodGroup(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    spec: Spec


waiting = Controller("waiting", PodGroup)


@waiting.reconcile
def wait(group, ctx):
    if group.metadata.name == "busy":  # always with a worker, as a key is when its worker dies
        ctx.log.info("busy", at=time.time())
        ctx.again_after(0)
    time.sleep(0.05)
