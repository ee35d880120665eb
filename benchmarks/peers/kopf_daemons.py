"""An `async` kopf daemon for each PodGroup, which only waits."""

import logging

import kopf

from benchmarks.idle_daemon import stay_idle


@kopf.on.startup()
async def start(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    logging.disable(logging.INFO)


@kopf.daemon("scheduling.x-k8s.io", "v1alpha1", "podgroups", cancellation_timeout=1)
async def wait(name, **_):
    await stay_idle(name)
