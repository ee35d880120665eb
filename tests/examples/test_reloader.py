"""examples/reloader, with only the permissions that it declares."""

import pytest

from benchmarks.lines import example
from kubeshard_cli.sandbox.waiting import wait_for
from tests.support.installation import Installation
from tests.support.objects import Namespace

RELOADER = example("reloader")
DIGESTS = "example.com/config-digests"
NAMED = {"name": "settings"}
KEYED = NAMED | {"key": "a"}


def containers(**fields):
    return [{"name": "main", "image": "none", **fields}]


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


def variable(**source):
    return {"containers": containers(env=[{"name": "A", "valueFrom": source}])}


USES = {
    "configmaps": {
        "volume": volume(configMap=NAMED),
        "projected": volume(projected={"sources": [{"configMap": NAMED}]}),
        "variable": variable(configMapKeyRef=KEYED),
        "init": {"initContainers": containers(name="init", envFrom=[{"configMapRef": NAMED}])},
    },
    "secrets": {
        "volume": volume(secret={"secretName": "settings"}),
        "projected": volume(projected={"sources": [{"secret": NAMED}]}),
        "variable": variable(secretKeyRef=KEYED),
        "init": {"initContainers": containers(name="init", envFrom=[{"secretRef": NAMED}])},
    },
}


class Shop(Namespace):
    """A ConfigMap and a Secret of one name, and a Deployment for each way to use each."""

    def __enter__(self):
        self.deployments = f"/apis/apps/v1/namespaces/{self.name}/deployments"
        self.create("configmaps", "settings", data={"a": "1"})
        self.create("secrets", "settings", stringData={"a": "1"})
        for plural, uses in USES.items():
            for name, pod in uses.items():
                self.deploy(f"{plural}-{name}", pod)
        self.deploy("unlabelled", volume(configMap=NAMED), labels={})
        self._seen = self._templates()
        return self

    def __exit__(self, *error):
        self.server.call("DELETE", self.deployments)
        super().__exit__(*error)

    def deploy(self, name, pod, labels=None):
        labels = {"example.com/reload": "true"} if labels is None else labels
        app = {"app": name}
        template = {"metadata": {"labels": app}, "spec": {"containers": containers(), **pod}}
        spec = {"selector": {"matchLabels": app}, "template": template}
        body = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.server.call("POST", self.deployments, body)

    def digests(self, name):
        deployment = self.server.call("GET", f"{self.deployments}/{name}")
        return deployment["metadata"].get("annotations", {}).get(DIGESTS)

    def rolled(self):
        """The Deployments whose pod template has changed since the last call."""
        before, self._seen = self._seen, self._templates()
        return {name for name in before if self._seen[name] != before[name]}

    def _templates(self):
        items = self.server.call("GET", self.deployments)["items"]
        return {each["metadata"]["name"]: each["spec"]["template"] for each in items}


def users_of(plural):
    return {f"{plural}-{name}" for name in USES[plural]}


@pytest.fixture(scope="module")
def shop(cluster):
    with Shop(cluster) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def site(cluster, shop):
    with Installation(cluster) as site:
        site.variables["RELOADER_KEY"] = "k" * 32
        site.running = site.run(RELOADER)
        site.settle()
        yield site


def restart_worker(site, meanwhile=lambda: None):
    site.stop(site.running.pop())
    meanwhile()
    site.running.append(site.launch("worker", RELOADER))


def test_the_first_start_rolls_nothing(site, shop):
    assert all(map(shop.digests, users_of("configmaps") | users_of("secrets")))
    assert shop.rolled() == set()


@pytest.mark.parametrize(("plural", "field"), [("configmaps", "data"), ("secrets", "stringData")])
def test_a_new_value_rolls_its_users_and_a_new_label_does_not(site, shop, plural, field):
    for value in "21":
        shop.patch(plural, "settings", **{field: {"a": value}})
        site.settle()
        assert shop.rolled() == users_of(plural)
    shop.patch(plural, "settings", metadata={"labels": {"a": "b"}})
    site.settle()
    assert shop.rolled() == set()


def test_a_deletion_rolls_nothing_and_a_return_does_only_with_other_values(site, shop):
    for value, rolled in (("1", set()), ("3", users_of("configmaps"))):
        shop.delete("configmaps", "settings")
        site.settle()
        assert shop.rolled() == set()
        shop.create("configmaps", "settings", data={"a": value})
        site.settle()
        assert shop.rolled() == rolled


def test_the_same_secret_has_another_digest_in_each_deployment(site, shop):
    digests = {shop.digests(name).partition("=")[2] for name in users_of("secrets")}
    assert len(digests) == len(users_of("secrets"))


def test_a_right_guess_in_another_secret_has_another_digest(site, shop):
    names = ("real", "guess")
    for name in names:
        shop.create("secrets", name, stringData={"password": "weak"})
    sources = [{"secretRef": {"name": name}} for name in names]
    shop.deploy("guesser", {"containers": containers(envFrom=sources)})
    site.settle()
    real, guess = (each.partition("=")[2] for each in shop.digests("guesser").split())
    assert real != guess
    shop.server.call("DELETE", f"{shop.deployments}/guesser")


def test_a_restart_and_a_flush_roll_only_what_has_changed_meanwhile(site, shop):
    def meanwhile():
        site.client.flushall()
        shop.patch("secrets", "settings", stringData={"a": "4"})

    before = shop.digests("secrets-volume")
    restart_worker(site, meanwhile)
    wait_for(lambda: shop.digests("secrets-volume") != before, "the new digest")
    site.settle()
    assert shop.rolled() == users_of("secrets")


def test_digests_depend_on_the_key_and_a_new_key_rolls_nothing(site, shop):
    before = shop.digests("secrets-volume").partition("=")[2]
    site.variables["RELOADER_KEY"] = "n" * 32
    restart_worker(site)
    wait_for(lambda: before not in shop.digests("secrets-volume"), "the new digest")
    site.settle()
    assert shop.rolled() == set()


def test_a_worker_without_a_key_says_so_and_ends(site):
    site.variables["RELOADER_KEY"] = "short"
    worker = site.launch("worker", RELOADER, ready=False)
    assert worker.process.wait() != 0
    assert "set RELOADER_KEY" in worker.output()
