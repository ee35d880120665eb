"""PodGroup status on kopf: raw events and a dict, with no index, no diffs and no annotations.

Writes are coalesced by group, sent on one kept-alive session, and held back during the listing.
"""

import asyncio
import json
import logging
import os
import ssl
import time
from collections import Counter, defaultdict
from pathlib import Path

import aiohttp
import kopf

LABEL = "scheduling.x-k8s.io/pod-group"
WRITERS = 16

members = defaultdict(dict)
groups = {}
dirty = set()
last_listed = 0.0


@kopf.on.startup()
async def start(settings, memo, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    logging.disable(logging.INFO)
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster = config["clusters"][0]["cluster"]
    memo.queue = asyncio.Queue()
    memo.session = aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(
            ssl=ssl.create_default_context(cafile=cluster["certificate-authority"])
        ),
        headers={
            "Authorization": f"Bearer {config['users'][0]['user']['token']}",
            "Content-Type": "application/merge-patch+json",
        },
    )
    memo.writers = [asyncio.create_task(write(memo)) for _ in range(WRITERS)]


@kopf.on.event("v1", "pods", labels={LABEL: kopf.PRESENT})
async def pod_event(event, memo, **_):
    pod = event["object"]
    metadata = pod["metadata"]
    key = metadata["namespace"], metadata["labels"][LABEL]
    phase = pod["status"]["phase"]
    if event["type"] == "DELETED":
        members[key].pop(metadata["name"], None)
    elif members[key].get(metadata["name"]) == phase:
        return
    else:
        members[key][metadata["name"]] = phase
    enqueue(key, event, memo)


@kopf.on.event("scheduling.x-k8s.io", "v1alpha1", "podgroups")
async def group_event(event, memo, **_):
    group = event["object"]
    key = group["metadata"]["namespace"], group["metadata"]["name"]
    if event["type"] == "DELETED":
        groups.pop(key, None)
    else:
        groups[key] = group["spec"]["minMember"], group.get("status", {})
        enqueue(key, event, memo)


def enqueue(key, event, memo):
    global last_listed
    if event["type"] is None:
        last_listed = time.monotonic()
    if key not in dirty:
        dirty.add(key)
        memo.queue.put_nowait(key)


async def write(memo):
    while True:
        key = await memo.queue.get()
        while time.monotonic() - last_listed < 0.1:
            await asyncio.sleep(0.05)
        dirty.discard(key)
        if key not in groups:
            continue
        quorum, stored = groups[key]
        status = status_of(quorum, members[key].values())
        if any(stored.get(name) != value for name, value in status.items()):
            path = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/{}/podgroups/{}/status"
            async with memo.session.patch(path.format(*key), json={"status": status}) as answer:
                await answer.read()


def status_of(quorum, phases):
    counts = Counter(phases)
    running, succeeded, failed = counts["Running"], counts["Succeeded"], counts["Failed"]
    rows = (
        ("Pending", len(phases) < quorum),
        ("Finished", succeeded >= quorum),
        ("Running", running + succeeded >= quorum),
        ("Failed", failed + running + succeeded >= quorum),
        ("Scheduling", True),
    )
    return {
        "phase": next(phase for phase, holds in rows if holds),
        "running": running or None,
        "succeeded": succeeded or None,
        "failed": failed or None,
    }
