"""The objects that a Database consists of."""

import hashlib
from typing import Any


def service(name: str) -> dict[str, Any]:
    spec = {"clusterIP": "None", "selector": {"example.com/db": name}, "ports": [{"port": 5432}]}
    return {"metadata": {"name": name}, "spec": spec}


def password(variable: str, name: str) -> dict[str, Any]:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": "password"}}}


def stateful_set(name: str, uid: str, version: int, storage: str) -> dict[str, Any]:
    # A later Database of this name has another password, so it must not get this volume.
    volume, labels = f"data-{uid[:8]}", {"example.com/db": name}
    container = {
        "name": "postgres",
        "image": f"postgres:{version}",
        "env": [password("POSTGRES_PASSWORD", name), {"name": "PGDATA", "value": "/data/pg"}],
        "volumeMounts": [{"name": volume, "mountPath": "/data"}],
        "readinessProbe": {"exec": {"command": ["pg_isready", "--host=127.0.0.1"]}},
    }
    pod = {"containers": [container], "automountServiceAccountToken": False}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}}
    spec = {
        "serviceName": name,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": volume}, "spec": claim}],
    }
    return {"metadata": {"name": name}, "spec": spec}


def migration_job(name: str, image: str) -> dict[str, Any]:
    env = [{"name": "PGHOST", "value": name}, {"name": "PGUSER", "value": "postgres"}]
    container = {"name": "migrate", "image": image, "env": [*env, password("PGPASSWORD", name)]}
    pod = {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
    }
    # A Job's pods cannot be edited, so different pods get a Job of another name.
    suffix = hashlib.sha256(repr(pod).encode()).hexdigest()[:10]
    return {"metadata": {"name": f"{name}-{suffix}"}, "spec": {"template": {"spec": pod}}}
