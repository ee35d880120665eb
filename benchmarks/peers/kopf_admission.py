"""The functions of admission_controller.py for kopf, in its fastest form: `async`, with no log."""

import logging
import os

import kopf


@kopf.on.startup()
async def start(settings, **_):
    folder = os.environ["CERTIFICATES"]
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        port=int(os.environ["PORT"]),
        certfile=f"{folder}/tls.crt",
        pkeyfile=f"{folder}/tls.key",
    )
    logging.disable(logging.INFO)


@kopf.on.validate("v1", "pods")
async def check(spec, **_):
    if any(each["image"].endswith(":latest") for each in spec["containers"]):
        raise kopf.AdmissionError("pin the image")


@kopf.on.mutate("v1", "pods")
async def label(patch, **_):
    patch.metadata.labels["reviewed"] = "yes"
