"""One object's absurd value shows as that object's error, and the rest goes on as usual."""

import json

from tests.support.bystanders import FRAGILE
from tests.support.commands import kubeshard
from tests.support.hub import Publication
from tests.support.objects import becomes, container
from tests.support.redis_keys import PREFIX


def test_workloads_shows_an_absurd_amount_as_the_error_of_its_row(ns, two):
    two.start_all(f"workloads,{FRAGILE}")
    ns.pod("mixed", owners=["a"], containers=[container(cpu="1e200"), container("b", cpu="1")])
    ns.pod("huge", owners=["b"], containers=[container(cpu="1e200", memory="1Gi")])
    (other := two.bystanders[0]).pod("plain", containers=[container(cpu="250m")])
    (third := two.bystanders[1]).pod("beyond", containers=[container(cpu="1e2000")])

    def show(*arguments):
        done = kubeshard("workloads", *arguments, redis_url=two.redis_server.url)
        assert "Traceback" not in done.stderr
        return done.stdout

    def rows():
        found = json.loads(show("--json", "--sort", "cpu") or "[]")
        ours = [each for each in found if each["namespace"] in (ns.name, other.name, third.name)]
        return {
            each["namespace"]: (each["pods"], each["requests"], "BadAmount" in str(each["errors"]))
            for each in ours
        }

    expected = {
        ns.name: (2, {"memory": "1Gi"}, True),
        other.name: (1, {"cpu": "250m"}, False),
        third.name: (1, {}, True),
    }
    becomes(rows, expected)
    lines = {line.split()[1]: line for line in show().splitlines()}
    assert lines[ns.name].endswith("BadAmount: requests: cpu is above 1e30")
    assert "250m" in lines[other.name]
    two.expect_others_to_carry_on()


def test_replication_reports_an_oversized_selection_and_copies_shows_a_deep_object(ns, two):
    hub, resource = two.servers[1], "widgets.test.kubeshard.dev"
    two.start_all(f"replication,{FRAGILE}", hub=hub.name, publish=f"{resource}@{ns.name}")
    deep = '{"a":' * 1500 + "1" + "}" * 1500
    head = '"apiVersion":"test.kubeshard.dev/v1","kind":"Widget","metadata":{"name":"deep"}'
    ns.server.kubectl(
        "create", "--raw", ns.path("widgets"), "--filename=-", stdin=f'{{{head},"spec":{deep}}}'
    )
    ns.widget("plain")
    words = [f"name-{number}" for number in range(6_000)]
    publication = Publication(ns.server, ns.name, resource, names=words)
    try:
        publication.expect(ResourceValid="InvalidSelector")
        assert "limit of 5,000 names" in str(publication.get()["status"])
        terms = [{"key": "a", "operator": "In", "values": words}]
        publication.edit(spec={"names": None, "labelSelector": {"matchExpressions": terms}})
        becomes(lambda: "limit of 32,768 characters" in str(publication.get()["status"]), True)
        assert not two.client.exists(f"{PREFIX}requests")
        two.expect_others_to_carry_on()

        publication.edit(spec={"labelSelector": None})
        publication.expect_ready(2)
        settings = {"kubeconfig": hub.kubeconfig, "hub": hub.name}
        table = kubeshard("copies", resource, **settings).stdout.splitlines()[1:]
        assert [(line.split()[2], "(TooDeep)" in line) for line in table] == [
            ("deep", True),
            ("plain", False),
        ]
        rows = json.loads(kubeshard("copies", resource, "--json", **settings).stdout)
        assert [row.get("omitted") for row in rows] == ["TooDeep", None]
    finally:
        ns.server.kubectl("delete", "--raw", ns.path("widgets", "deep"))
        publication.delete()
