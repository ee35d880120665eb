"""What replication selects, and what it names the copies."""

import pytest

from kubeshard import SetupError
from kubeshard_workers.controllers.replication import names
from kubeshard_workers.controllers.replication.policy import Policy
from kubeshard_workers.controllers.replication.selection import Selection


def test_names_are_those_of_the_format():
    assert names.hub_namespace("Prod_EU.1") == "cache-prod-eu-1-6a7f714541"
    name = names.copy_name("apps", "deployments", "shop", "web")
    assert name == "deployments-shop-web-5afb884b16e1c2d421e6d22bb4643466"
    name = names.copy_name("rbac.authorization.k8s.io", "clusterroles", "", "system:node")
    assert name == "clusterroles-system-node-3ee40a8a87be0369b67c0dfb7190b000"
    assert names.hub_namespace("é").startswith("cache-x-")


def test_a_selection_matches_lists_and_filters():
    selection = Selection(labels="tier", names=frozenset("ab"))
    items = [{"metadata": {"name": name, "labels": {key: ""}}} for name, key in ("bx", "cx")]
    items.append({"metadata": {"name": "a", "labels": {"tier": ""}}})
    assert (selection.filter(items), len(items)) == ([items[0], items[2]], 3)
    assert list(map(selection.matches, items)) == [False, False, True]
    assert selection.list_options() == {"selector": "tier"}
    assert all(map(Selection().matches, items))


def test_the_allow_list():
    policy = Policy("arn:aws:*:*, dev:secrets@a=full, dev:secrets@b=metadata, pods@shop")
    assert policy.allowance("arn:aws:x", "deployments.apps") == ((), False)
    for never in ("secrets", "events", "leases.coordination.k8s.io", "cachedobjects.kubeshard.dev"):
        assert policy.allowance("arn:aws:x", never) is None
    assert policy.allowance("dev", "secrets") == (("a", "b"), False)
    assert (policy.allowance("dev", "pods").namespaces, policy.allowance("dev", "nodes")) == (
        ("shop",),
        None,
    )
    assert Policy("").allowance("dev", "pods") is None
    for wrong in ("secrets", "pods=full", "Pods", "a/b"):
        with pytest.raises(SetupError, match="KUBESHARD_PUBLISH has"):
            Policy(wrong)
