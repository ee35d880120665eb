"""A mistake stops the start with one line that names the cause and the remedy."""

import re

import pytest

from kubeshard.store.connection import Store
from kubeshard.store.keys import Area


def refusal(site, role="worker", controllers="podgroup", **settings):
    child = site.launch(role, controllers, ready=False, **settings)
    assert child.process.wait(30) != 0
    [line] = child.output().splitlines()
    assert "s3cret" not in line
    return line


@pytest.mark.parametrize("role", ["producer", "worker", "run"])
def test_an_unknown_controller(site, role):
    line = refusal(site, role, "podgroup,podgrop")
    assert "unknown controller 'podgrop': choose elasticquota, floatingippool, kubecluster" in line


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"controllers": None}, "no controller is chosen: set KUBESHARD_CONTROLLERS"),
        ({"controllers": "nowhere.py"}, "nowhere.py does not exist"),
        ({"controllers": "json"}, "json declares no Controller"),
        ({"kubeconfig": "/nowhere"}, "no kubeconfig at /nowhere: set KUBECONFIG"),
        ({"kubeconfig": "/"}, r"cannot read kubeconfig / \(Is a directory\)"),
        ({"contexts": "prod-*"}, r"matches 'prod-\*': choose from main"),
        ({"redis_url": "localhost:6379"}, "Redis URL is not valid: set KUBESHARD_REDIS_URL"),
        ({"redis_url": "redis://:s3cret@localhost:port"}, "Redis URL is not valid"),
        ({"redis_url": "redis://:s3cret/x@localhost"}, "Redis URL is not valid"),
        ({"redis_url": "redis://localhost/zero"}, "Redis URL is not valid"),
        ({"redis_url": "redis://localhost?colour=red"}, "Redis URL is not valid"),
        ({"redis_url": "redis+sentinel://localhost"}, "Redis URL is not valid"),
        ({"shards": "3-1"}, "not a shard or a range"),
        ({"shards": "16"}, "no shard 16: choose --shards from 0-15"),
        ({"shard_count": 8}, "holds 16 shards, not 8: .*FLUSHDB"),
        ({"owner_lifetime": 60}, "raise --owner-lifetime above --owner-refresh"),
        ({"concurrency": 0}, "--concurrency.*range"),
        ({"pass_timeout": "nan"}, "--pass-timeout"),
    ],
)
def test_a_bad_setting(site, settings, expected):
    assert re.search(expected, refusal(site, **settings))


def test_a_controller_that_cannot_be_imported(site, tmp_path):
    (path := tmp_path / "broken.py").write_text("\nimport no_such_module\n")
    assert re.search(
        r"broken.py:2: No module named 'no_such_module'", refusal(site, "worker", path)
    )


def test_a_wrong_redis_password(site):
    url = f"redis://:s3cret@127.0.0.1:{site.redis_server.port}"
    assert "refuses the login" in refusal(site, redis_url=url)


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-random"])
def test_an_eviction_policy_that_could_drop_work(site, policy):
    site.client.config_set("maxmemory-policy", policy)
    assert re.search(f"{policy}.*set it to noeviction", refusal(site))


def test_a_volatile_policy_is_safe_because_no_state_expires(site, ns):
    site.client.config_set("maxmemory-policy", "volatile-lru")
    Store(site.redis_server.url, 16).check()
    site.start_all("podgroup")
    ns.group("g", 1)
    ns.expect_group("g", "Pending")
    # Workers renew these every few seconds. Without `first`, one only waits before it buys.
    renewed = tuple(f"{Area.FLEET.value}{name}" for name in ("roll_call:", "first:", "problems"))
    state = [key for key in site.client.keys("kubeshard:*") if not key.decode().startswith(renewed)]
    assert {site.client.ttl(key) for key in state} - {-2} == {-1}


def test_a_port_that_is_taken(site):
    assert "its own KUBESHARD_HTTP_PORT" in refusal(site, http_port=site.redis_server.port)


def test_a_controller_that_is_given_without_its_flag(site):
    child = site.kubeshard("run", "mine.py")
    assert child.process.wait(30) != 0
    assert "unexpected argument mine.py: to choose controllers, use --controllers" in child.output()
