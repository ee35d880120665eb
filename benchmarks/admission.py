"""Admission beside kopf's. Reviews go straight to each server, as an API server would be slower."""

import asyncio
import json
import re
import ssl
import statistics
import time
from base64 import b64decode
from pathlib import Path

import uvloop

from benchmarks import contenders
from benchmarks.throughput import ROUNDS
from kubeshard.webhook.certificates import Authority
from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_listening

CONTROLLER = Path(__file__).with_name("admission_controller.py")
CONNECTIONS = 16
PATHS = {"validate": ("/validate/pods/pod", "/check"), "mutate": ("/mutate/pods/pod", "/label")}
"""By verb, kubeshard's path and kopf's."""

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def reviews(world, report, count):
    folder, authority = world.sandbox.folder, Authority.new()
    for name, text in zip(("tls.crt", "tls.key"), authority.issue(["127.0.0.1"]), strict=True):
        (folder / name).write_text(text)
    trust = ssl.create_default_context(cadata=authority.certificate)
    good, bad = (_review(world, image) for image in ("app:1.0", "app:latest"))
    ports = reserved_port(), reserved_port()
    world.sandbox.variables |= {"CERTIFICATES": str(folder), "PORT": str(ports[1])}
    ours = world.sandbox.kubeshard(
        "webhook",
        controllers=CONTROLLER,
        kubeconfig=world.server.kubeconfig,
        http_host="127.0.0.1",
        webhook_port=ports[0],
        webhook_certificates=folder,
    )
    with contenders.kopf(world, "kopf_admission.py") as kopf:
        for child, port in zip((ours, *kopf.children), ports, strict=True):
            wait_until_listening(child, "the webhook", port)
        for verb, paths in PATHS.items():
            servers = list(zip(ports, paths, strict=True))
            for port, path in servers:
                _check(verb, uvloop.run(_load(trust, port, path, bad, 200))[2])
            rounds = [
                [uvloop.run(_load(trust, *server, good, count))[:2] for server in servers]
                for _ in range(ROUNDS)
            ]
            (rate, p99), (kopf_rate, kopf_p99) = (
                map(statistics.median, zip(*runs, strict=True))
                for runs in zip(*rounds, strict=True)
            )
            work = f"{count:,} reviews that {verb} a pod, on {CONNECTIONS} connections"
            peer = "kopf with `async` handlers"
            report.add(work, rate, "/s", peer, kopf_rate, at_least=2)
            report.add(f"{work}: p99", 1000 * p99, "ms", peer, 1000 * kopf_p99, at_most=0.5)


def _review(world, image):
    """Of a pod as the API server has filled it in."""
    container = {
        "name": "main",
        "image": image,
        "env": [{"name": f"SETTING_{n}", "value": "value"} for n in range(10)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    manifest = {
        "metadata": {"name": "a", "labels": {"app": "a"}},
        "spec": {"containers": [container]},
    }
    request = {
        "uid": "1",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": "default",
        "name": "a",
        "operation": "CREATE",
        "userInfo": {"username": "admin", "groups": ["system:masters"]},
        "object": world.server.call("POST", "/api/v1/namespaces/default/pods?dryRun=All", manifest),
        "oldObject": None,
        "dryRun": False,
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return json.dumps(review).encode()


def _check(verb, answer):
    """Shows that the server has really called its function, for a pod with a bad image."""
    response = json.loads(answer)["response"]
    if verb == "validate":
        assert (response["allowed"], response["status"]["message"]) == (False, "pin the image")
    else:
        added = {"op": "add", "path": "/metadata/labels/reviewed", "value": "yes"}
        assert json.loads(b64decode(response["patch"])) == [added], response


async def _load(trust, port, path, body, count):
    """The reviews a second, the 99th percentile of their seconds, and the last answer."""
    head = f"POST {path} HTTP/1.1\r\nHost: webhook\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    turns, seconds = iter(range(count)), []

    async def send(reader, writer):
        for _ in turns:
            sent_at = time.perf_counter()
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(_LENGTH.search(headers)[1]))
            seconds.append(time.perf_counter() - sent_at)
            assert headers.startswith(b"HTTP/1.1 200"), answer
        writer.close()
        return answer

    connections = [
        await asyncio.open_connection("127.0.0.1", port, ssl=trust) for _ in range(CONNECTIONS)
    ]
    began = time.perf_counter()
    answers = await asyncio.gather(*(send(*each) for each in connections))
    rate = count / (time.perf_counter() - began)
    return rate, statistics.quantiles(seconds, n=100)[-1], answers[0]
