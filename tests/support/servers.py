"""API servers that keep a record of every request that kubeshard makes."""

import json
from contextlib import contextmanager
from pathlib import Path

from kubeshard.manifests.permissions import policy_rule, rules_of
from kubeshard.runtime.loading import installed_names, load_controllers
from kubeshard_cli.sandbox.api_server import LIMITED

ROOT = Path(__file__).parents[2]
WRITES = ("create", "update", "patch", "delete")

RBAC = "/apis/rbac.authorization.k8s.io/v1"

# For the tests' own controllers, and for what settings turn on: publishing and gang scheduling.
_FOR_TESTS = [
    {"apiGroups": groups, "resources": resources, "verbs": verbs.split()}
    for groups, resources, verbs in [
        ([""], ["configmaps", "secrets", "namespaces"], "get list watch"),
        (["apps"], ["deployments"], "get list watch"),
        (["test.kubeshard.dev"], ["*"], "get list watch patch"),
        (["scheduling.x-k8s.io", "scheduling.volcano.sh"], ["podgroups"], "*"),
        (["scheduling.k8s.io"], ["priorityclasses"], "get"),
    ]
]
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        # The roll call runs on a timer of its own, and its tests look at the Lease itself.
        {"level": "None", "users": [LIMITED], "resources": [{"group": "coordination.k8s.io"}]},
        {"level": "Request", "users": [LIMITED]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        {"level": "None"},
    ],
}


def audited_server(sandbox, name, *, permitted=True, flags=()):
    """kubeshard's user gets the declared permissions, so the tests also show those to be enough."""
    policy, log = sandbox.folder / "policy.json", sandbox.folder / f"{name}.audit"
    policy.write_text(json.dumps(_POLICY))
    server = sandbox.api_server(
        name,
        [
            f"--audit-policy-file={policy}",
            f"--audit-log-path={log}",
            "--audit-log-maxsize=999",
            *flags,
        ],
    )
    server.audit_log = log
    rules = [policy_rule(*each) for each in rules_of(load_controllers(installed_names())).items()]
    server.call("POST", f"{RBAC}/clusterroles", {"metadata": {"name": "kubeshard"}, "rules": rules})
    server.call(
        "POST", f"{RBAC}/clusterroles", {"metadata": {"name": "tests"}, "rules": _FOR_TESTS}
    )
    for role in ("kubeshard", "tests") if permitted else ():
        grant(server, role)
    return server


def grant(server, role):
    binding = {
        "metadata": {"name": f"tests-{role}"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": LIMITED}],
    }
    server.call("POST", f"{RBAC}/clusterrolebindings", binding)


@contextmanager
def denied(server, plural):
    """Meanwhile kubeshard may not patch that resource, though it may still patch its status."""
    path = f"{RBAC}/clusterroles/kubeshard"
    rules = server.call("GET", path)["rules"]
    server.call(
        "PATCH",
        path,
        {
            "rules": [
                rule | {"verbs": [verb for verb in rule["verbs"] if verb != "patch"]}
                if rule["resources"] == [plural]
                else rule
                for rule in rules
            ]
        },
    )
    try:
        yield
    finally:
        server.call("PATCH", path, {"rules": rules})


class Audit:
    """The requests made since this was created."""

    def __init__(self, server):
        self._log = server.audit_log
        self._start = self._log.stat().st_size if self._log.exists() else 0

    def requests(self, *verbs, **about):
        with self._log.open("rb") as log:
            log.seek(self._start)
            entries = [json.loads(line) for line in log if line.endswith(b"\n")]
        return [
            entry
            for entry in entries
            if entry["verb"] in verbs
            and entry["stage"]
            == ("ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete")
            and about.items() <= entry.get("objectRef", {}).items()
        ]

    def listings(self, **about):
        """Without the one-item lists that only ask for the server's version."""
        return [e for e in self.requests("list", **about) if "limit=1&" not in e["requestURI"]]

    def statuses_written(self, **about):
        return [
            entry["requestObject"]["status"]
            for entry in self.requests("patch", subresource="status", **about)
            if entry["responseStatus"]["code"] == 200
        ]
