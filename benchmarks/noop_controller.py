"""A reconcile that is handed its object and does nothing, so that only the engine is timed."""

from kubeshard import Controller, Fields, Resource


class PodStatus(Fields):
    phase: str


class Pod(Resource, api="v1"):
    status: PodStatus


noop = Controller("noop", Pod)


@noop.reconcile
def nothing(pod, ctx):
    pass
