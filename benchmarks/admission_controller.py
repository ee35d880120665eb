"""Checks a pod's images, and adds a label to it. The functions are not `async`."""

from kubeshard import Controller, Fields, Resource, TerminalError


class Container(Fields):
    image: str


class PodSpec(Fields):
    containers: tuple[Container, ...]


class Pod(Resource, api="v1"):
    spec: PodSpec


pods = Controller("pods", Pod)


@pods.validate
def check(pod, old):
    if any(each.image.endswith(":latest") for each in pod.spec.containers):
        raise TerminalError("pin the image")


@pods.mutate
def label(pod, old):
    return {"metadata": {"labels": {"reviewed": "yes"}}}
