"""API servers that keep a record of every request that kubeshard makes."""

import json
from pathlib import Path

from kubeshard_cli.sandbox.api_server import LIMITED

ROOT = Path(__file__).parents[2]
WRITES = ("create", "update", "patch", "delete")

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Request", "users": [LIMITED]}, {"level": "None"}],
}


def audited_server(sandbox, name, *, permitted=True):
    """kubeshard's user gets the example role, so the tests also show that role to be enough."""
    policy, log = sandbox.folder / "policy.json", sandbox.folder / f"{name}.audit"
    policy.write_text(json.dumps(_POLICY))
    server = sandbox.api_server(
        name,
        [f"--audit-policy-file={policy}", f"--audit-log-path={log}", "--audit-log-maxsize=999"],
    )
    server.audit_log = log
    rules = [
        {
            "apiGroups": ["test.kubeshard.dev"],
            "resources": ["*"],
            "verbs": ["get", "list", "watch", "patch"],
        },
    ]
    server.kubectl("apply", *(f"--filename={path}" for path in ROOT.glob("examples/rbac*.yaml")))
    server.call("POST", f"{RBAC}/clusterroles", {"metadata": {"name": "tests"}, "rules": rules})
    for role in (
        ("kubeshard", "kubeshard-kubecluster", "kubeshard-workloads", "tests") if permitted else ()
    ):
        grant(server, role)
    return server


RBAC = "/apis/rbac.authorization.k8s.io/v1"


def grant(server, role):
    binding = {
        "metadata": {"name": role},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": LIMITED}],
    }
    server.call("POST", f"{RBAC}/clusterrolebindings", binding)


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

    def statuses_written(self, **about):
        return [
            entry["requestObject"]["status"]
            for entry in self.requests("patch", subresource="status", **about)
            if entry["responseStatus"]["code"] == 200
        ]
