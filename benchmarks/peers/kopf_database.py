"""examples/database on kopf. An event of a child annotates its Database, which runs the handler."""

import os
import secrets

import httpx
import kopf

from benchmarks.peers.kopf_client import Client, tune
from examples.database.database_manifests import migration_job, service, stateful_set

DATABASES = ("example.com", "v1", "databases")
OWNER = "example.com/database"
APIS = {"Secret": "v1", "Service": "v1", "StatefulSet": "apps/v1", "Job": "batch/v1"}


@kopf.on.startup()
async def start(settings, memo, **_):
    tune(settings)
    headers = {"Authorization": f"Bearer {os.environ['BACKUPS_TOKEN']}"}
    memo.backups = httpx.AsyncClient(base_url=os.environ["BACKUPS_URL"], headers=headers)
    memo.api = Client()


@kopf.on.cleanup()
async def stop(memo, **_):
    await memo.backups.aclose()


@kopf.index("batch", "v1", "jobs", labels={OWNER: kopf.PRESENT})
async def jobs(name, meta, **_):
    return {each["uid"]: name for each in meta.get("ownerReferences", ())}


@kopf.on.event("v1", "services", labels={OWNER: kopf.PRESENT})
@kopf.on.event("apps", "v1", "statefulsets", labels={OWNER: kopf.PRESENT})
@kopf.on.event("batch", "v1", "jobs", labels={OWNER: kopf.PRESENT})
async def child_changed(namespace, labels, meta, memo, **_):
    path = f"/apis/example.com/v1/namespaces/{namespace}/databases/{labels[OWNER]}"
    patch = {"metadata": {"annotations": {"example.com/child-version": meta["resourceVersion"]}}}
    await memo.api.call("PATCH", path, patch, tolerate=[404])


@kopf.on.resume(*DATABASES, backoff=5)
@kopf.on.create(*DATABASES, backoff=5)
@kopf.on.update(*DATABASES, backoff=5)
async def run(name, namespace, uid, spec, status, patch, memo, jobs, **_):
    def path(kind, child):
        root = "/api" if APIS[kind] == "v1" else "/apis"
        return f"{root}/{APIS[kind]}/namespaces/{namespace}/{kind.lower()}s/{child}"

    async def apply(kind, manifest, *, only_once=False):
        where = path(kind, manifest["metadata"]["name"])
        if found := await memo.api.call("GET", where, tolerate=[404]):
            if uid not in (each["uid"] for each in found["metadata"].get("ownerReferences", ())):
                raise kopf.TemporaryError(f"{where} is somebody else's", delay=30)
            if only_once:
                return found
        kopf.adopt(manifest)
        kopf.label(manifest, {OWNER: name})
        return await memo.api.call(
            "APPLY", where, manifest | {"apiVersion": APIS[kind], "kind": kind}
        )

    if not status.get("hasPassword"):
        data = {"password": secrets.token_urlsafe(32)}
        await apply("Secret", {"metadata": {"name": name}, "stringData": data}, only_once=True)
        patch.status["hasPassword"] = True

    await apply("Service", service(name))
    server = await apply("StatefulSet", stateful_set(name, uid, spec["version"], spec["storage"]))
    ready = bool(server["status"].get("readyReplicas"))

    migrated, job = not spec["migration"], migration_job(name, spec["migration"])
    existing = set(jobs.get(uid, ()))
    if spec["migration"] and (ready or job["metadata"]["name"] in existing):
        migrated = bool((await apply("Job", job))["status"].get("succeeded"))
    for old in existing - {job["metadata"]["name"]}:
        options = {"propagationPolicy": "Background"}
        await memo.api.call("DELETE", path("Job", old), options, tolerate=[404])
    patch.status.update(ready=ready, migrated=migrated)

    if not status.get("backupId"):
        answer = await memo.backups.put(
            f"/schedules/{uid}", json={"host": f"{name}.{namespace}.svc"}
        )
        patch.status["backupId"] = answer.raise_for_status().json()["id"]


@kopf.on.delete(*DATABASES, backoff=5)
async def cancel_backups(uid, memo, **_):
    answer = await memo.backups.delete(f"/schedules/{uid}")
    if answer.status_code != 404:
        answer.raise_for_status()
