"""An `async` kopf handler that waits 50 ms for each PodGroup.

It is kopf's cheapest kind of handler: a raw event, with no diff, no progress stored on the object
and no request. Nothing limits how many run at once.
"""

import asyncio
import logging

import kopf

from benchmarks.stopwatch import WAIT, Stopwatch

stopwatch = Stopwatch()


@kopf.on.startup()
async def start(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    logging.disable(logging.INFO)


@kopf.on.event("scheduling.x-k8s.io", "v1alpha1", "podgroups")
async def wait(**_):
    stopwatch.begin()
    await asyncio.sleep(WAIT)
    stopwatch.end()
