"""examples/reloader on kopf: raw events and two indices, with no diffs and no stored progress."""

import hashlib
import hmac
import json
import os

import kopf

from benchmarks.peers.kopf_client import Client, tune

DIGESTS, ROLLED = "example.com/config-digests", "example.com/rolled-at-version"
CHOSEN = {"example.com/reload": "true"}
MAPS = ("configMap", "configMapRef", "configMapKeyRef")
SECRETS = ("secret", "secretRef", "secretKeyRef")


@kopf.on.startup()
async def start(settings, memo, **_):
    tune(settings)
    if len(key := os.environ.get("RELOADER_KEY", "")) < 32:
        raise kopf.PermanentError("set RELOADER_KEY to 32 or more random characters")
    memo.api, memo.key = Client(), key.encode()


def used_by(pod):
    volumes = pod.get("volumes", [])
    parts = volumes + [
        p for each in volumes for p in each.get("projected", {}).get("sources") or []
    ]
    for each in pod["containers"] + pod.get("initContainers", []):
        parts += each.get("envFrom", []) + [env.get("valueFrom", {}) for env in each.get("env", [])]
    for plural, fields in (("configmaps", MAPS), ("secrets", SECRETS)):
        for reference in (part[field] for part in parts for field in fields if field in part):
            yield plural, reference.get("name") or reference.get("secretName")


def summary(meta, spec):
    noted = meta.annotations.get(DIGESTS, "")
    return (
        meta.name,
        meta.uid,
        meta["resourceVersion"],
        noted,
        set(used_by(spec["template"]["spec"])),
    )


@kopf.index("v1", "secrets")
@kopf.index("v1", "configmaps")
async def contents(resource, namespace, name, body, **_):
    text = json.dumps([body.get("data"), body.get("binaryData")], sort_keys=True)
    return {(namespace, resource.plural, name): hashlib.sha256(text.encode()).digest()}


@kopf.index("apps", "v1", "deployments", labels=CHOSEN)
async def users(namespace, meta, spec, **_):
    deployment = summary(meta, spec)
    return {(namespace, *source): deployment for source in deployment[-1]}


@kopf.on.event("v1", "secrets")
@kopf.on.event("v1", "configmaps")
async def source_changed(type, resource, namespace, name, memo, contents, users, **_):
    if type is not None:  # in a listing, each Deployment has an event of its own
        for deployment in list(users.get((namespace, resource.plural, name), ())):
            await roll(memo, contents, namespace, *deployment)


@kopf.on.event("apps", "v1", "deployments", labels=CHOSEN)
async def deployment_changed(type, namespace, meta, spec, memo, contents, **_):
    if type != "DELETED":
        await roll(memo, contents, namespace, *summary(meta, spec))


async def roll(memo, contents, namespace, name, uid, version, noted, sources):
    def digest(part):
        return hmac.digest(memo.key, ascii((uid, part)).encode(), "sha256")[:16].hex()

    before = dict(each.partition("=")[::2] for each in noted.split())
    now = {digest(source): before.get(digest(source), "absent") for source in sources}
    for source in sources:
        for content in contents.get((namespace, *source), ()):
            now[digest(source)] = digest((source, content))
    if now != before:
        annotations = {DIGESTS: " ".join(sorted(map("=".join, now.items())))}
        patch = {"metadata": {"resourceVersion": version, "annotations": annotations}}
        if any(before.get(each, value) != value for each, value in now.items()):
            patch["spec"] = {"template": {"metadata": {"annotations": {ROLLED: version}}}}
        # After a conflict, the event of the other change brings us here again.
        path = f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}"
        await memo.api.call("PATCH", path, patch, tolerate=[404, 409])
