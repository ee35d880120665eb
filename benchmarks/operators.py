"""The example operators' first convergence and memory, beside their peers on kopf."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from benchmarks import contenders, lines
from benchmarks.world import in_parallel, pod
from kubeshard.runtime.loading import crds_of

_TURNS = 3
_DIGESTS = "example.com/config-digests"
_SECRETS, _DEPLOYMENTS = "/api/v1/secrets", "/apis/apps/v1/deployments"


class Job(NamedTuple):
    operator: str
    work: str
    collection: str
    """The operator has converged when it has written `count` different objects of this."""
    count: int
    listed: tuple[str, ...]
    """The collections that any operator must list."""
    write: Callable[[int], None]
    """The request that any operator must send for the object of this number."""
    check_and_undo: Callable[[], None]


def secret_copier(world, report, count):
    world.server.install_crds(crds_of([str(lines.example("secret_copier"))]))
    secret = {"metadata": {"name": "login"}, "data": {"token": "abcd" * 256}}
    world.call("POST", "/api/v1/namespaces/default/secrets", secret)
    labels = {"example.com/registry": "true"}
    namespaces = [{"metadata": {"name": f"n{n}", "labels": labels}} for n in range(count)]
    in_parallel(partial(world.call, "POST", "/api/v1/namespaces"), namespaces)
    head = {"apiVersion": "example.com/v1", "kind": "SharedSecret"}
    spec = {"namespace": "default", "name": "login", "to": labels}
    shared = head | {"metadata": {"name": "login"}, "spec": spec}
    uid = world.call("POST", "/apis/example.com/v1/sharedsecrets", shared)["metadata"]["uid"]
    owners = [head | {"name": "login", "uid": uid, "controller": True}]
    copy = secret | {"metadata": {"name": "login", "ownerReferences": owners}}

    def write(n):
        world.server.cluster.request("POST", f"/api/v1/namespaces/n{n}/secrets", copy)

    def check_and_undo():
        found = [each["data"] for each in world.call("GET", _SECRETS)["items"]]
        assert found == [secret["data"]] * (count + 1)
        in_parallel(
            lambda n: world.call("DELETE", f"/api/v1/namespaces/n{n}/secrets/login"), range(count)
        )

    work, listed = f"One Secret to {count:,} namespaces", ("/api/v1/namespaces", _SECRETS)
    _compare(
        world, report, Job("secret_copier", work, _SECRETS, count, listed, write, check_and_undo)
    )
    # The third operator has no benchmark of its own.
    _report_lines(report, "database")


def reloader(world, report, count):
    def path(n):
        return f"/apis/apps/v1/namespaces/n{n // 100}/deployments"

    def add(n):
        settings = {f"SETTING_{i}": f"value-{n}-{i}" for i in range(20)}
        config = {"metadata": {"name": f"d{n}"}, "data": settings}
        world.call("POST", f"/api/v1/namespaces/n{n // 100}/configmaps", config)
        template = pod(f"d{n}", f"d{n}")
        template["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": f"d{n}"}}]
        spec = {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
        metadata = {"name": f"d{n}", "labels": {"example.com/reload": "true"}}
        world.call("POST", path(n), {"metadata": metadata, "spec": spec})

    def annotate(value, n):
        world.call("PATCH", f"{path(n)}/d{n}", {"metadata": {"annotations": {_DIGESTS: value}}})

    def check_and_undo():
        for each in world.call("GET", _DEPLOYMENTS)["items"]:
            assert len(each["metadata"]["annotations"][_DIGESTS]) == 65
            assert "annotations" not in each["spec"]["template"]["metadata"], "it was rolled"
        in_parallel(partial(annotate, None), range(count))

    for n in range(0, count, 100):
        world.add_namespace(f"n{n // 100}")
    in_parallel(add, range(count))
    work = f"{count:,} Deployments with a ConfigMap each"
    listed, write = (_DEPLOYMENTS, "/api/v1/configmaps"), partial(annotate, "0" * 65)
    with patch.dict("os.environ", RELOADER_KEY="k" * 32):
        _compare(
            world, report, Job("reloader", work, _DEPLOYMENTS, count, listed, write, check_and_undo)
        )


def _compare(world, report, job):
    """kopf runs only once, as the time to fill its indices grows with the square of their size."""
    ours = partial(contenders.kubeshard, world, str(lines.example(job.operator)))
    kopf = partial(contenders.kopf, world, f"kopf_{job.operator}.py")
    turns = [(*_converge(world, job, ours), _requests_alone(world, job)) for _ in range(_TURNS)]
    seconds, cpu, memory, bare = map(statistics.median, zip(*turns, strict=True))
    kopfs_seconds, kopfs_cpu, kopfs_memory = _converge(world, job, kopf)
    # Either target will do, so the one that allows more time is judged.
    by_kopf = kopfs_seconds / 2 > 1.2 * bare
    work = f"First convergence: {job.work}"
    report.add(work, seconds, "s", "kopf", kopfs_seconds, at_most=0.5 if by_kopf else None)
    report.add(
        "The same", seconds, "s", "the requests alone", bare, at_most=None if by_kopf else 1.2
    )
    report.add("CPU for that", cpu, "s", "kopf", kopfs_cpu)
    report.add("Memory after that", memory, "MB", "kopf", kopfs_memory, at_most=0.5)
    _report_lines(report, job.operator)


def _report_lines(report, operator):
    ours, kopfs = lines.ours_and_kopfs(operator)
    report.add(f"Length of examples/{operator}", ours, "lines", "kopf", kopfs, at_most=1)


def _converge(world, job, contender):
    with world.watching(job.collection) as observer, contender() as running:
        seconds = observer.until(job.count, lambda _: True) - running.started_at
        running.wait_until_idle()
        figures = seconds, running.cpu_seconds(), running.megabytes()
    job.check_and_undo()
    return figures


def _requests_alone(world, job):
    started = time.perf_counter()
    for collection in job.listed:
        for _ in world.server.cluster.pages(collection, {}):
            pass
    in_parallel(job.write, range(job.count), 16)
    seconds = time.perf_counter() - started
    job.check_and_undo()
    return seconds
