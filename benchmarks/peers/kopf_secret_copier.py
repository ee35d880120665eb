"""examples/secret_copier on kopf.

Indices hold the namespaces and the Secrets. Each SharedSecret has a daemon that events wake, since
kopf neither retries an event handler nor keeps those of different objects from racing.
"""

import asyncio

import kopf

from benchmarks.peers.kopf_client import Client, tune

daemons = {}


@kopf.on.startup()
async def start(settings, memo, **_):
    tune(settings)
    memo.api = Client()


@kopf.index("v1", "namespaces")
async def namespaces(name, labels, meta, **_):
    return {} if "deletionTimestamp" in meta else {name: dict(labels)}


@kopf.index("v1", "secrets")
async def secrets(name, namespace, body, meta, **_):
    owners = {each["uid"] for each in meta.get("ownerReferences", ())}
    return {name: (namespace, owners, meta["resourceVersion"], body["type"], body.get("data", {}))}


@kopf.on.event("v1", "secrets")
@kopf.on.event("v1", "namespaces")
@kopf.on.event("example.com", "v1", "sharedsecrets")
async def wake(resource, name, **_):
    for secret_name, woken in daemons.values():
        if resource.plural != "secrets" or name == secret_name:
            woken.set()


@kopf.daemon("example.com", "v1", "sharedsecrets", backoff=5, cancellation_timeout=1)
async def copy(uid, spec, body, memo, namespaces, secrets, **_):
    daemons[uid] = spec["name"], (woken := asyncio.Event())
    try:
        while True:
            woken.clear()
            await asyncio.gather(*requests(memo.api, body, namespaces, secrets))
            await woken.wait()
    finally:
        del daemons[uid]


def requests(api, shared, namespaces, secrets):
    name, home, to = shared.spec["name"], shared.spec["namespace"], shared.spec["to"]
    found = {namespace: rest for namespace, *rest in secrets.get(name, ())}
    source = found.pop(home, None)
    wanted = {each for each, (labels,) in namespaces.items() if to.items() <= labels.items()}
    for namespace in wanted - found.keys() - {home} if source else ():
        secret = {"metadata": {"name": name}, "type": source[2], "data": source[3]}
        kopf.append_owner_reference(secret, shared)
        yield api.call("POST", f"/api/v1/namespaces/{namespace}/secrets", secret, tolerate=[409])
    for namespace, (owners, version, kind, data) in found.items():
        if shared.meta.uid not in owners:
            continue
        path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        unchanged = {"resourceVersion": version}
        if not source or namespace not in wanted or kind != source[2]:
            yield api.call("DELETE", path, {"preconditions": unchanged}, tolerate=[404, 409])
        elif data != source[3]:
            patch = {"metadata": unchanged, "data": dict.fromkeys(data) | source[3]}
            yield api.call("PATCH", path, patch, tolerate=[404, 409])
