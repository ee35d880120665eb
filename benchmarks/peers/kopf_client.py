"""The Kubernetes client of the kopf peers, since kopf has none.

It stands for a library, so its lines do not count against kopf. It is plain aiohttp, because the
official async client would cost kopf more time and memory.
"""

import asyncio
import json
import logging
import os
import ssl
from pathlib import Path

import aiohttp

CONNECTIONS = 16
_CONTENT = {
    "POST": "application/json",
    "DELETE": "application/json",
    "PATCH": "application/merge-patch+json",
    "APPLY": "application/apply-patch+yaml",
}


def tune(settings):
    """Spares kopf the work that the peers have no use for."""
    settings.posting.enabled = False
    settings.scanning.disabled = True
    logging.disable(logging.INFO)


class Client:
    def __init__(self):
        config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
        cluster = config["clusters"][0]["cluster"]
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._session = aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=trust, limit=CONNECTIONS),
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        )

    async def call(self, method, path, body=None, *, tolerate=()):
        """Returns the answer, or None if its status is in `tolerate`. Retries a busy server."""
        headers = {"Content-Type": _CONTENT.get(method, "application/json")}
        if method == "APPLY":
            method, path = "PATCH", f"{path}?fieldManager=kopf&force=true"
        while True:
            async with self._session.request(method, path, json=body, headers=headers) as answer:
                if answer.status in tolerate:
                    return None
                if answer.status != 429 and answer.status < 500:
                    answer.raise_for_status()
                    return await answer.json()
            await asyncio.sleep(1)
