"""examples/database, under accounts that have only the printed Roles in two namespaces."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.lines import example
from kubeshard import ApiError
from kubeshard_cli.sandbox.waiting import wait_for
from tests.engine.namespaces.conftest import Team
from tests.support.objects import becomes

DATABASE = str(example("database"))
APIS = {"databases": "example.com/v1", "statefulsets": "apps/v1", "jobs": "batch/v1"}


class Backups(BaseHTTPRequestHandler):
    """A stand-in for the backup service."""

    def do_PUT(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self._admits():
            self.server.hosts[self.path] = body["host"]
            self._answer(200, {"id": f"of {body['host']}"})

    def do_DELETE(self):
        if self._admits():
            self._answer(200 if self.server.hosts.pop(self.path, None) else 404)

    def _admits(self):
        if self.server.is_up and self.headers["Authorization"] == "Bearer token":
            return True
        self.server.refusals += 1
        self._answer(503)
        return False

    def _answer(self, code, body=None):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def backups():
    with ThreadingHTTPServer(("127.0.0.1", 0), Backups) as server:
        server.hosts, server.is_up, server.refusals = {}, True, 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def team(cluster, backups):
    with Team(cluster) as site:
        crds = site.kubeshard("crds", controllers=DATABASE)
        assert crds.process.wait() == 0, crds.output()
        cluster.install_crds(crds.output())
        url = f"http://127.0.0.1:{backups.server_port}"
        site.variables |= {"BACKUPS_URL": url, "BACKUPS_TOKEN": "token"}
        site.grant(DATABASE, site.a, site.b)
        for role in ("producer", "worker"):
            site.serve(role, site.a, site.b)
        yield site
    for each in cluster.call("GET", "/apis/example.com/v1/databases")["items"]:
        path = "/apis/example.com/v1/namespaces/{namespace}/databases/{name}"
        cluster.call("PATCH", path.format(**each["metadata"]), {"metadata": {"finalizers": None}})
    cluster.kubectl("delete", "crd", "databases.example.com")
    for namespace in (site.a, site.b):
        cluster.kubectl("delete", "statefulsets,jobs", "--all", "-n", namespace.name)


class Database:
    def __init__(self, namespace, name, **spec):
        self.namespace, self.name, self.call = namespace, name, namespace.server.call
        self.host = f"{name}.{namespace.name}.svc"
        head = {"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": name}}
        self.call("POST", self.path("databases", ""), head | {"spec": spec})

    def path(self, plural, name=None):
        collection = f"/apis/{APIS[plural]}/namespaces/{self.namespace.name}/{plural}"
        return f"{collection}/{self.name if name is None else name}".rstrip("/")

    def names(self, plural):
        items = self.call("GET", self.path(plural, ""))["items"]
        return [name for each in items if (name := each["metadata"]["name"]).startswith(self.name)]

    def expect(self, **fields):
        def read():
            status = self.call("GET", self.path("databases")).get("status", {})
            return {name: status.get(name, False) for name in fields}

        becomes(read, fields)

    def wait_until_made(self):
        self.expect(backupId=f"of {self.host}")
        return self

    def set_ready(self, count):
        status = {"replicas": 1, "readyReplicas": count}
        self.call("PATCH", self.path("statefulsets") + "/status", {"status": status})
        self.expect(ready=bool(count))


def test_a_database_in_either_namespace_gets_its_objects_and_its_backups(team, backups):
    ignored = Database(team.other, "whole")
    for namespace in (team.a, team.b):
        db = Database(namespace, "whole", version=16).wait_until_made()
        server = db.call("GET", db.path("statefulsets"))
        assert server["spec"]["template"]["spec"]["containers"][0]["image"] == "postgres:16"
        for child in (
            server,
            namespace.get("services", "whole"),
            namespace.get("secrets", "whole"),
        ):
            assert [each["kind"] for each in child["metadata"]["ownerReferences"]] == ["Database"]
        assert db.host in backups.hosts.values()
    assert ignored.names("statefulsets") == []


def test_deleted_objects_come_back_but_the_password_is_generated_only_once(team):
    db = Database(team.a, "once").wait_until_made()
    first = team.a.get("secrets", "once")
    team.client.flushall()
    db.call("PATCH", db.path("databases") + "/status", {"status": None})  # as after a restore
    db.wait_until_made()
    assert team.a.get("secrets", "once") == first

    team.a.delete("secrets", "once")
    db.call("DELETE", db.path("statefulsets"))
    wait_for(lambda: db.names("statefulsets"), "the StatefulSet")
    team.settle()
    assert "once" not in [each["metadata"]["name"] for each in team.a.items("secrets")]


def test_a_migration_runs_once_the_server_is_ready_and_the_one_before_is_pruned(team):
    db = Database(team.b, "migrated", migration="schema:1").wait_until_made()
    assert db.names("jobs") == []
    db.set_ready(1)
    [first] = db.names("jobs")
    db.expect(migrated=False)
    db.call("PATCH", db.path("jobs", first) + "/status", {"status": {"succeeded": 1}})
    db.expect(migrated=True)

    for count in (0, 1):  # a restart of the server must not run it again
        db.set_ready(count)
        db.expect(migrated=True)

    db.call("PATCH", db.path("databases"), {"spec": {"migration": "schema:2"}})
    db.expect(migrated=False)
    wait_for(lambda: first not in db.names("jobs"), "the first Job to go")
    assert len(db.names("jobs")) == 1


def test_a_database_stays_until_its_backups_are_cancelled(team, backups):
    db = Database(team.a, "leaving").wait_until_made()
    backups.is_up = False
    db.call("DELETE", db.path("databases"))
    wait_for(lambda: backups.refusals > 1, "a retry")
    assert db.names("databases") == ["leaving"]
    backups.is_up = True
    becomes(lambda: db.names("databases"), [])
    assert db.host not in backups.hosts.values()


def test_what_could_not_be_carried_out_is_refused(team):
    with pytest.raises(ApiError, match="name"):
        Database(team.a, "a.b")
    db = Database(team.a, "fixed")
    with pytest.raises(ApiError, match="version"):
        db.call("PATCH", db.path("databases"), {"spec": {"version": 18}})


def test_nothing_was_forbidden_with_roles_in_two_namespaces(team):
    Database(team.b, "audited").wait_until_made()
    roles = [each for each in team.roles if each["kind"].endswith("Role")]
    assert {each["metadata"].get("namespace") for each in roles} == {team.a.name, team.b.name}
    codes = {each["responseStatus"]["code"] for each in team.requests()}
    assert 201 in codes
    assert 403 not in codes
