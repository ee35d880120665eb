"""A daemon for each PodGroup. It says that it has started, and then only waits."""

from benchmarks.idle_daemon import stay_idle
from kubeshard import Controller, Resource


class PodGroup(Resource, api="scheduling.x-k8s.io/v1alpha1"):
    pass


idle = Controller("idle", PodGroup)


@idle.daemon
async def wait(group, ctx):
    await stay_idle(group.metadata.name)
