"""examples/secret_copier, with only the permissions that it declares."""

from base64 import b64decode, b64encode

import pytest

from benchmarks.lines import example
from kubeshard import ApiError
from tests.support.installation import Installation
from tests.support.objects import Namespace, becomes
from tests.support.servers import WRITES, Audit

SHARED = "/apis/example.com/v1/sharedsecrets"


@pytest.fixture(scope="module")
def copier(cluster):
    with Installation(cluster) as site:
        site.running = site.run(example("secret_copier"))
        yield site
    cluster.kubectl("delete", "crd", "sharedsecrets.example.com")


class Share:
    """The Secret `login` in `home`, shared with the namespaces that have this test's label."""

    def __init__(self, home):
        self.home, self.server = home, home.server
        self.path = f"{SHARED}/{home.name}"
        home.create("secrets", "login", stringData={"token": "first-value"})
        self.create(home.name, to={"share": home.name})

    def create(self, name, to):
        head = {"apiVersion": "example.com/v1", "kind": "SharedSecret", "metadata": {"name": name}}
        spec = {"namespace": self.home.name, "name": "login", "to": to}
        self.server.call("POST", SHARED, head | {"spec": spec})

    def choose(self, namespace, chosen=True):
        labels = {"share": self.home.name if chosen else None}
        path = f"/api/v1/namespaces/{namespace.name}"
        self.server.call("PATCH", path, {"metadata": {"labels": labels}})
        return namespace

    def new_target(self):
        target = self.choose(Namespace(self.server))
        expect(target, token="first-value")
        return target


@pytest.fixture
def share(copier, ns):
    made = Share(ns)
    yield made
    ns.server.call("DELETE", made.path)


def values(namespace):
    return {
        key: b64decode(value).decode()
        for secret in namespace.items("secrets")
        for key, value in secret["data"].items()
    }


def expect(namespace, **wanted):
    becomes(lambda: values(namespace), wanted)


def test_copies_follow_the_source_and_the_labels(copier, share):
    other = Namespace(share.server)
    share.choose(share.home)
    a, b = share.new_target(), share.new_target()
    share.home.patch("secrets", "login", data={"token": None}, stringData={"key": "second-value"})
    expect(a, key="second-value")
    expect(b, key="second-value")
    assert b"second-value" not in copier.dump()
    assert b64encode(b"second-value") not in copier.dump()

    share.choose(b, False)
    expect(b)
    assert values(a) == {"key": "second-value"}
    assert values(other) == {}
    assert "ownerReferences" not in share.home.get("secrets", "login")["metadata"]

    share.home.delete("secrets", "login")
    expect(a)


def test_a_copy_that_is_edited_or_deleted_is_put_back(share):
    target = share.new_target()
    target.patch("secrets", "login", stringData={"token": "tampered"})
    expect(target, token="first-value")
    target.delete("secrets", "login")
    expect(target, token="first-value")


def test_a_copy_of_another_type_is_replaced(copier, share):
    target = share.new_target()
    copier.stop(copier.running.pop())  # or it would see the source gone, and delete the copy
    share.home.delete("secrets", "login")
    share.home.create("secrets", "login", type="example.com/b", stringData={"token": "typed"})
    copier.running.append(copier.launch("worker", example("secret_copier")))
    expect(target, token="typed")
    assert target.get("secrets", "login")["type"] == "example.com/b"


def test_a_tenants_own_secret_is_left_alone_and_holds_up_nobody(share):
    tenant = Namespace(share.server)
    own = tenant.create("secrets", "login", stringData={"token": "the tenant's"})
    share.choose(tenant)
    target = share.new_target()
    share.home.patch("secrets", "login", stringData={"token": "second-value"})
    expect(target, token="second-value")
    share.choose(tenant, False)
    share.choose(target, False)
    expect(target)
    assert tenant.get("secrets", "login") == own


def test_a_secret_that_claims_to_be_a_copy_gets_no_values(share):
    owners = share.new_target().get("secrets", "login")["metadata"]["ownerReferences"]
    tenant = Namespace(share.server)
    audit = Audit(share.server)
    forged = {"metadata": {"name": "login", "ownerReferences": owners}, "stringData": {"a": "b"}}
    share.server.call("POST", tenant.path("secrets") + "?fieldManager=tenant", forged)
    expect(tenant)
    assert (
        audit.requests("create", "update", "patch", resource="secrets", namespace=tenant.name) == []
    )


def test_a_share_belongs_to_no_namespace_and_must_choose_labels(share):
    with pytest.raises(ApiError) as refused:
        share.server.call("GET", f"/apis/example.com/v1/namespaces/{share.home.name}/sharedsecrets")
    assert refused.value.code == 404
    with pytest.raises(ApiError, match="at least 1"):
        share.create("everywhere", to={})


def test_no_copy_is_written_or_deleted_after_a_flush(copier, share):
    first = share.new_target()
    audit = Audit(share.server)
    copier.client.flushall()
    share.new_target()
    copier.settle()
    assert audit.requests(*WRITES, namespace=first.name) == []
