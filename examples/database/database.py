"""Runs a PostgreSQL server for each Database, migrates it, and has a backup service look after it.

BACKUPS_URL and BACKUPS_TOKEN say where that service is. An httpx client plays the part of its SDK.
Deleting a Database cancels its backups, and keeps its volume.
"""

import os
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

import httpx
from database_manifests import migration_job, service, stateful_set
from job_view import Job
from statefulset_view import StatefulSet

from kubeshard import (
    AsyncContext,
    Controller,
    Fields,
    FullMetadata,
    Quantity,
    Resource,
    immutable,
    rule,
)


class Spec(Fields):
    version: Annotated[int, immutable()] = 17
    """The major version of PostgreSQL."""
    storage: Annotated[Quantity, immutable()] = Quantity.parse("1Gi")
    migration: str = ""
    """An image to run once against the database. It gets PGHOST, PGUSER and PGPASSWORD."""


class Status(Fields):
    ready: bool = False
    migrated: bool = False
    has_password: bool = False
    backup_id: str = ""


# The name must suit a Service, and leave room for the suffixes of a Job and of pods' labels.
NAME = rule("self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')", "the name is not a short label")


class Database(Resource, api="example.com/v1", rules=[NAME]):
    metadata: FullMetadata
    spec: Spec
    status: Status


class Secret(Resource, api="v1"):
    pass


class Service(Resource, api="v1"):
    pass


databases = Controller(
    "database",
    Database,
    owns=[Secret, Service, StatefulSet, Job],
    finalizer="example.com/backups",
    crds=Database,
)


@databases.lifespan
async def backups() -> AsyncIterator[httpx.AsyncClient]:
    headers = {"Authorization": f"Bearer {os.environ['BACKUPS_TOKEN']}"}
    async with httpx.AsyncClient(base_url=os.environ["BACKUPS_URL"], headers=headers) as client:
        yield client


@databases.reconcile
async def run(db: Database, ctx: AsyncContext) -> None:
    name, uid, spec = db.metadata.name, db.metadata.uid, db.spec
    # PostgreSQL keeps its first password, so a Secret that is lost must not get a new one.
    if not db.status.has_password:
        data = {"password": secrets.token_urlsafe(32)}
        if not await ctx.create(Secret, {"metadata": {"name": name}, "stringData": data}):
            return
        await ctx.patch_status(db, has_password=True)

    await ctx.apply(Service, service(name))
    server = await ctx.apply(StatefulSet, stateful_set(name, uid, spec.version, str(spec.storage)))
    ready = bool(server and server.status.ready_replicas)

    migrated, job = not spec.migration, migration_job(name, spec.migration)
    if spec.migration and (ready or await ctx.one(Job, job["metadata"]["name"])):
        applied = await ctx.apply(Job, job)
        migrated = bool(applied and applied.status.succeeded)
    await ctx.prune(Job)
    await ctx.patch_status(db, ready=ready, migrated=migrated)

    if not db.status.backup_id:
        async with ctx.outside():  # a PUT by UID is safe to repeat
            host = f"{name}.{db.metadata.namespace}.svc"
            answer = await ctx.lifespan(backups).put(f"/schedules/{uid}", json={"host": host})
        await ctx.patch_status(db, backup_id=answer.raise_for_status().json()["id"])


@databases.finalize
async def cancel_backups(db: Database, ctx: AsyncContext) -> None:
    async with ctx.outside():
        answer = await ctx.lifespan(backups).delete(f"/schedules/{db.metadata.uid}")
    if answer.status_code != 404:
        answer.raise_for_status()
