"""A real Prometheus on every process, with the chart's rules and Grafana's queries."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from kubeshard.store.fleet.pauses import pause
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.support.chart import CHART, tool
from tests.support.installation import WIDGETS, http
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX
from tests.support.servers import ROOT

PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=Path(sys.executable).parent)
RULES = CHART / "files/alerts.yaml"
ALERTS = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]


@pytest.mark.skipif(not PROMTOOL, reason="promtool is not installed")
def test_promtool_accepts_the_rules():
    checked = subprocess.check_output([PROMTOOL, "check", "rules", RULES], text=True)
    assert f"{len(ALERTS)} rules found" in checked


def test_the_manual_explains_each_alert():
    manual = (ROOT / "docs/operations.md").read_text()
    assert [each["alert"] for each in ALERTS if f"`{each['alert']}`" not in manual] == []


def test_every_query_has_data_and_whole_figures_do_not_multiply(site, ns, proxy, tmp_path):
    (gate := tmp_path / "gate").touch()
    producers = [site.launch("producer", f"{WIDGETS},podgroup") for _ in range(2)]
    workers = [site.launch("worker", WIDGETS, kubeconfig=site.through(proxy)) for _ in range(2)]
    ns.widget("bad", failsWhile=str(gate))
    ns.widget("good", value=1)
    ns.expect_widget("good", value=1)
    site.client.zadd(f"{PREFIX}blamed", {"main\twidget\tshop/killer": 1})
    for name in "abc":
        ns.group(name, 1)  # no worker has podgroup
    proxy.refusing = True
    proxy.silence_open_connections()
    ns.widget("parks-the-cluster")
    jobs = [
        {
            "job_name": f"kubeshard-{role}",
            "static_configs": [
                {
                    "targets": [f"127.0.0.1:{c.port}" for c in children],
                    "labels": {"namespace": "ops"},
                }
            ],
        }
        for role, children in (("producer", producers), ("worker", workers))
    ]
    timing = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config = {"global": timing, "rule_files": [str(RULES)], "scrape_configs": jobs}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    site.start(
        "prometheus",
        tool("prometheus"),
        f"--config.file={tmp_path / 'config.yaml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address=127.0.0.1:{(port := reserved_port())}",
    )

    def ask(query):
        query = query.replace("$namespace", "ops").replace("$__rate_interval", "1m")
        status, body = http(port, f"/api/v1/query?{urlencode({'query': query})}")
        return (
            [float(each["value"][1]) for each in json.loads(body)["data"]["result"]]
            if status == 200
            else []
        )

    becomes(lambda: ask("sum(up)"), [4])
    becomes(lambda: ask('sum(workqueue_depth{controller="podgroup"})'), [3])
    becomes(lambda: ask("sum(kubeshard_workers)"), [2])
    becomes(lambda: ask('sum(kubeshard_watch_state{state="following"})'), [3])
    wait_for(lambda: ask('ALERTS{alertname="KubeshardKeysFailing"}'), "the alert")
    named = 'alertname="KubeshardKeyKillsWorkers",alertstate="firing",key="shop/killer"'
    wait_for(lambda: ask(f"ALERTS{{{named}}}"), "the alert that names a key")
    [rule] = [each["expr"] for each in ALERTS if each["alert"] == "KubeshardBacklogOld"]
    old_backlog = (
        f"({rule.replace('> 120', '> 0')}) and on (controller) workqueue_depth{{name='podgroup'}}"
    )
    wait_for(lambda: ask(old_backlog), "the backlog to count as old")
    pause(site.store, controller="podgroup")
    becomes(lambda: ask(f"absent({old_backlog})"), [1])
    panels = json.loads((CHART / "files/grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += [re.search(r"kubeshard_\w+|up\{.*?\}", alert["expr"])[0] for alert in ALERTS]
    becomes(lambda: [query for query in queries if not ask(query)], [])
