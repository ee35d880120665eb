"""The dashboard in a real browser. The tests share one installation, and each leaves it healthy.

The last two do not: they kill its producer and then its Redis.
"""

import json
import re
import shutil
from base64 import b64encode
from contextlib import contextmanager
from datetime import datetime
from urllib.parse import quote, urlencode
from urllib.request import Request
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect, sync_playwright
from rq import Queue, Worker
from rq.suspension import is_suspended, suspend

from kubeshard import Key
from kubeshard.store.fleet import pauses
from kubeshard.store.inspection.status import Status
from kubeshard.store.rq_adapter.jobs import DRAIN, list_failure, queue_of
from kubeshard.store.workqueue.requeue import enqueue
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for
from tests.support.commands import say, status
from tests.support.dashboard import CRAWL, TlsProxy, dashboard
from tests.support.installation import Installation, http, metric
from tests.support.objects import Namespace, becomes
from tests.support.redis_keys import PREFIX

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MARKUP = "<img src=x onerror=document.title='ran'>"
BREAKS_OUT = "x');}});document.title='ran';$(document).on('x',function(){if(0){('"
MARKED = Key("main", "with-markup", f"{MARKUP}!")
CONTROLLERS = f"""
from pathlib import Path
from kubeshard import Controller, Resource, by_label
from tests.support.widget_controller import Widget, obey

class ConfigMap(Resource, api="v1"):
    pass

def markup_if_marked(widget):
    return {MARKED.name!r} if widget.metadata.name == "marked" else None

widgets = Controller("widget", Widget, watches={{ConfigMap: by_label("widget")}})
with_markup = Controller("with-markup", Widget, key=markup_if_marked)

def reconcile(widget, ctx):
    is_mine = (ctx.key.name == {MARKED.name!r}) == (widget.metadata.name == "marked")
    if is_mine and widget.spec.fails_while and Path(widget.spec.fails_while).exists():
        raise RuntimeError({MARKUP!r} + " in " + ctx.key.name)
    if is_mine:
        obey(widget, ctx)

widgets.reconcile(reconcile)
with_markup.reconcile(reconcile)

with_daemon = Controller("with-daemon", Widget, selector="has=daemon")

@with_daemon.daemon
async def crash(widget, ctx):
    raise RuntimeError("the daemon has crashed")
"""
STALE_LINKS = [
    "0/view/job/0b6c1c5e-gone",
    "0/view/job/key-0123abc",
    "0/view/job/failing-x",
    "0/view/job/a:b",
    "0/data/job/gone.json",
    "7/view/workers",
    "0/view/jobs/default/queued/8/asc/1",
    "0/view/jobs/shard-0/nonsense/8/asc/1",
    "0/view/jobs/shard-0/failed/0/asc/0",
    "0/view/jobs/shard-99/failed/8/dsc/99",
    "0/data/jobs/shard-0/failed/x/asc/-1.json",
    "key",
    "key?cluster=gone&controller=widget&name=a/b",
    "key?cluster=main&controller=widget&name=gone/%00",
    "key?cluster=main%09widget&controller=&name=",
    "cluster?name=gone",
    "cause?controller=widget&id=gone",
    "failures?page=99999999999999999999&cluster=gone",
    "failures?page=x",
    "search?q=a&place=99&cursor=7",
    "search?q=a&place=-1",
    "search?q=[%5C*",
    "search?q=" + "x" * 1000,
    "no/such/page",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(cluster):
    with Installation(cluster) as site:
        (path := site.folder / "marked.py").write_text(CONTROLLERS)
        site.producer, site.worker = site.start_all(path)
        site.url = dashboard(site)
        yield site


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@contextmanager
def tab(browser, **options):
    """It fails if a script breaks, or if the page asks for anything that its policy forbids."""
    errors = []
    with browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB", **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def page(browser):
    with tab(browser) as page:
        yield page


@pytest.fixture
def ns(cluster, site):
    wait_until_well(site)
    with Namespace(cluster) as namespace:
        yield namespace


@pytest.fixture
def gate(tmp_path):
    (path := tmp_path / "gate").touch()
    return path


def wait_until_well(site):
    def trouble():
        now = Status(site.store, sample=False)
        return now.problems, now.due + now.whole.running + now.whole.pending_writes

    becomes(trouble, ([], 0))


def fail(site, ns, gate, *names):
    """Returns once the keys are so far into their backoff that only a button brings them back."""
    for name in names:
        ns.widget(name, value=1, failsWhile=str(gate))
    keys = [MARKED if n == "marked" else Key("main", "widget", f"{ns.name}/{n}") for n in names]
    for key in keys:
        wait_for(lambda key=key: site.client.hget(f"{PREFIX}failures", key.stored), "a failure")
        site.client.hincrby(f"{PREFIX}failures", key.stored, 30)
    far = site.client.time()[0] * 1000 + 9e5
    becomes(lambda: site.client.zcount(f"{PREFIX}timers", far, "+inf"), len(names))
    return keys


def key_page(site, key):
    return f"{site.url}/key?{urlencode(key._asdict())}"


def expect_figures_of_status(site, page):
    """On a page that is already open, so its refresh has to bring them. Returns the report."""

    def texts(selector):
        return [each.strip() for each in page.locator(selector).all_text_contents()]

    def numbers(selector):
        return [int(each.replace(",", "")) for each in texts(selector)]

    def ageless(problems):
        return [re.sub(r"waited \d+ s", "waited", each).replace("`", "") for each in problems]

    def differences():
        page.wait_for_timeout(500)
        report.update(status(site))
        backlog = report["backlog"]
        due = sum(each["due"] for each in backlog)
        totals = [report["producers"], len(report["workers"]), due]
        pairs = [
            (
                ageless(texts("[data-role=problem]")),
                ageless(report["problems"]) or ["All is well."],
            ),
            (
                numbers("#figures dd"),
                totals + [report[n] for n in ("running", "failing", "stopped")],
            ),
            (numbers("#clusters [data-figure=due]"), [due]),
            (numbers("#controllers [data-figure=due]"), [due, 0, 0]),
            (
                numbers("[data-figure=shard]"),
                [sum(each["due"] for each in backlog if each["shard"] == n) for n in range(16)],
            ),
            (
                numbers("[data-figure=passes], [data-figure=errors]"),
                [report["last_hour"]["passes"], report["last_hour"]["errors"]],
            ),
        ]
        return [pair for pair in pairs if pair[0] != pair[1]]

    report = {}
    becomes(differences, [])
    return report


def test_a_healthy_fleet_and_what_it_did_before_the_dashboard_started(site, ns, page):
    ns.widget("w", value=1)
    ns.expect_widget("w", value=1)
    wait_until_well(site)
    page.goto(dashboard(site))
    shown, total = page.locator("[data-figure=passes]"), "controller_runtime_reconcile_total"
    becomes(lambda: int(shown.text_content()) - metric(site.worker, total), 0)
    assert expect_figures_of_status(site, page)["ok"]
    expect(page.locator("#clusters [data-figure=watches]")).to_have_text("3/3")
    heights = "[...document.querySelectorAll('.passes .bar rect')].map((r) => r.getBBox().height)"
    wait_for(
        lambda: page.wait_for_timeout(500) or max(page.evaluate(heights), default=0) > 50, "a bar"
    )
    page.goto(f"{site.url}/0/view/workers")
    expect(page.locator("[data-role=worker]")).to_contain_text(f"-{site.worker.process.pid}-")


def test_a_pause_shows_on_every_page_with_the_real_backlog_and_loses_no_work(site, ns, page):
    page.goto(site.url)
    page.get_by_label("Pause: widget").click()
    expect(page.locator("#toast")).to_contain_text("Paused widget.")
    probe = [Key("main", "widget", f"{ns.name}/0")]

    def is_obeyed():
        enqueue(site.store, probe)
        page.wait_for_timeout(200)
        return any(each.oldest > 2 for each in Status(site.store, sample=False).backlog)

    wait_for(is_obeyed, "the worker to obey")
    for number in range(300):
        ns.widget(str(number), value=1)
    expect(page.locator("#figures [data-figure=due]")).to_have_text("300")
    report = expect_figures_of_status(site, page)
    assert report["problems"] == ["Paused: widget, until `kubeshard resume widget`."]
    for path in ("failures", "cluster?name=main", "search?q=a", "0/view/workers", "0/view/queues"):
        page.goto(f"{site.url}/{path}")
        expect(page.locator(".notice.paused")).to_contain_text("Paused: widget, since")
    assert sum(map(int, page.locator("[data-figure=due]").all_text_contents())) == 300
    suspend(site.client)
    page.get_by_label("Resume: everything").click()
    becomes(lambda: is_suspended(site.client), False)
    page.get_by_label("Resume: widget").click()
    expect(page.locator(".notice.paused")).to_have_count(0)
    wait_until_well(site)
    assert [each["status"] for each in ns.items("widgets")] == [{"value": 1}] * 300


def test_one_list_has_all_that_is_unwell_by_cause_and_its_buttons_retry(site, ns, page, gate):
    ns.widget("refused", refusal="the size is negative")
    first, *_ = fail(site, ns, gate, *"abcde")
    ns.widget("odd", value="seven")
    page.goto(f"{site.url}/0/view/jobs")
    expect(page.locator("[data-figure=unwell]")).to_have_text("7 keys")
    failing, stopped, odd = (
        page.locator(f".cause.{s}") for s in ("failing", "stopped", "undecodable")
    )
    expect(failing.locator("h2")).to_have_text(f"RuntimeError: {MARKUP} in …")
    expect(failing).to_contain_text("5 keys of widget in main")
    expect(stopped.locator("h2")).to_have_text("the size is negative")
    expect(odd.locator("h2")).to_contain_text("does not fit the view")
    expect(page.locator("#reported")).to_contain_text(f"{ns.name}/odd")  # by `with-markup`
    expect(failing.locator("pre")).to_be_hidden()
    failing.locator("summary").press("Enter")
    expect(failing.locator("pre")).to_contain_text("raise RuntimeError(")

    assert re.search(r"widget +failing +5 .*RuntimeError", say(site, "status"))
    [since] = (each["since"] for each in status(site)["causes"] if each["state"] == "stopped")
    in_tokyo = datetime.fromtimestamp(since, ZoneInfo("Asia/Tokyo"))
    expect(stopped.locator("td time")).to_contain_text(f"{in_tokyo:%H:%M:%S}")
    stopped.get_by_role("button", name="Retry").click()
    expect(stopped.locator("td.number").last).to_have_text("2")
    expect(stopped.locator("td time")).to_contain_text(f"{in_tokyo:%H:%M:%S}")

    gate.unlink()
    page.get_by_label(f"Retry: {first}").press("Enter")
    ns.expect_widget("a", value=1)
    expect(failing).to_contain_text("4 keys of widget in main")
    failing.get_by_role("button", name="Retry all").click()
    expect(failing).to_have_count(0)
    ns.expect_widget("e", value=1)


def test_a_traceback_names_its_key_if_that_has_recovered_since(site, ns, page):
    for name in "ab":
        ns.widget(name, refusal="no")
    becomes(lambda: site.client.hlen(f"{PREFIX}stopped"), 2)
    site.wait_until_idle()
    page.goto(f"{site.url}/failures")
    example = page.locator("summary").text_content().removeprefix(f"Traceback of {ns.name}/")
    ns.delete("widgets", example)
    expect(page.locator("[data-role=key]")).to_have_count(1)
    expect(page.locator("summary")).to_have_text(f"Traceback of {ns.name}/{example}")


def test_daemons_are_shown_as_status_shows_them(site, ns, page):
    ns.create("widgets", "haunted", {"labels": {"has": "daemon"}}, spec={})
    page.goto(site.url)
    expect(page.locator("#daemons td")).to_have_text(["0", "0", "1", "0", "1"])
    page.locator("#daemons a").click()
    expect(page.locator("#failing-daemons")).to_contain_text("the daemon has crashed")
    page.locator("#failing-daemons a").click()
    expect(page.locator("#now")).to_contain_text("Its daemon is failing")


def test_search_leads_to_a_page_that_says_what_explain_does(site, ns, page):
    ns.widget("shop-front", value=1)
    ns.expect_widget("shop-front", value=1)
    ns.create("configmaps", "its-settings", {"labels": {"widget": "shop-front"}})
    name = f"{ns.name}/shop-front"
    site.settle()
    page.goto(site.url)
    for typed in ("P-FRO", "its-sett"):
        page.keyboard.press("/")
        page.keyboard.type(typed)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("[data-role=hit] a")).to_have_text([name])
    # This fleet is searched at once. A large one's first answer is like this, with a link to more.
    empty = page.request.get(first := f"{site.url}/search?q=nowhere").text()
    partial = empty.replace("The search has ended.", '<a href="/search?q=p-fro">Further</a>')
    page.route(
        lambda url: url == first, lambda r: r.fulfill(body=partial, content_type="text/html")
    )
    page.goto(first)
    page.locator("[data-role=hit] a").click()
    page.unroute_all()
    [report] = json.loads(say(site, "explain", "widget", name, "--json"))
    expect(page.locator(".findings > li")).to_have_count(len(report["findings"]))
    expect(page.locator(".findings > li").first).to_have_text(report["findings"][0]["text"])
    expect(page.locator("[data-role=pass]")).to_have_count(len(report["history"]))
    expect(page.locator("#history")).to_contain_text(f"Woken by a change of Widget {name}")
    expect(page.locator("#history")).to_contain_text(f"updated Widget {name}: status.value")
    ns.delete("widgets", "shop-front")
    ns.delete("configmaps", "its-settings")
    expect(page.locator("#now")).to_contain_text("No such object is cached")


def test_a_refresh_keeps_the_selection_the_focus_the_scroll_and_what_is_open(
    site, ns, browser, gate
):
    fail(site, ns, gate, "a")
    with tab(browser, viewport={"width": 390, "height": 300}, color_scheme="dark") as phone:
        phone.goto(f"{site.url}/failures")
        phone.locator("summary").click()
        phone.get_by_role("button", name="Retry").focus()
        phone.locator("pre").select_text()
        state = """[
          String(getSelection()),
          document.activeElement.ariaLabel ?? document.activeElement.tagName,
          document.querySelector(".failing details").open,
        ]"""
        before = phone.evaluate(state)
        assert "Traceback" in before[0]
        top = phone.locator(".failing pre").bounding_box()["y"]
        for name in "xy":  # their cause has more keys, so it is put above
            ns.widget(name, refusal="no")
        expect(phone.locator(".cause").first).to_contain_text("2 keys")
        assert phone.evaluate(state) == before
        assert phone.locator(".failing pre").bounding_box()["y"] == pytest.approx(top, abs=2)

        retry = phone.locator(".failing").get_by_role("button", name="Retry").bounding_box()
        assert 0 < retry["x"] < 390 - retry["width"]
        background = phone.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 64
        key = key_page(site, Key("main", "widget", f"{ns.name}/a")).removeprefix(site.url)
        for path in ("/failures", "/", "/0/view/queues", "/0/view/workers", key):
            phone.goto(site.url + path)
            expect(phone.locator("#unwell")).to_be_in_viewport(ratio=1)
            assert phone.evaluate("document.documentElement.scrollWidth") == 390, path


def test_failed_jobs_are_each_on_one_page_cannot_be_hidden_and_lead_to_their_key(
    site, ns, page, gate
):
    keys = fail(site, ns, gate, *map(str, range(26)))
    for key in keys:  # as if they were all of one shard
        list_failure(site.client, 99, key, "the traceback")
    registry = queue_of(site.client, 99).failed_job_registry
    for order in ("asc", "dsc"):
        page.goto(f"{site.url}/0/view/jobs/shard-99/failed/8/{order}/1")
        pages = [page.locator("[data-role=key] a").all_text_contents()]
        while page.locator("[rel=next]").count():
            page.goto(site.url + page.locator("[rel=next]").get_attribute("href"))
            pages.append(page.locator("[data-role=key] a").all_text_contents())
        assert list(map(len, pages)) == [8, 8, 8, 2]
        assert sorted(name for each in pages for name in each) == sorted(key.name for key in keys)
    job = registry.get_job_ids()[0]
    for path in (f"job/{job}/delete", "queue/shard-99/failed/empty"):
        assert page.request.post(f"{site.url}/{path}").json() == {"status": "DISABLED"}
    assert registry.count == 26

    gate.unlink()
    assert page.request.post(f"{site.url}/requeue/shard-99").json()["count"] == 26
    becomes(lambda: site.client.exists(f"rq:job:{job}"), 0)
    assert page.request.post(f"{site.url}/job/{job}/requeue").json() == {"status": "GONE"}
    page.goto(f"{site.url}/0/view/job/{job}")
    expect(page.locator("#now")).to_contain_text("Last pass: success")
    signal = (queue := queue_of(site.client, 99)).enqueue(DRAIN, 99, description="drain shard 99")
    page.goto(f"{site.url}/0/view/jobs/shard-99/queued/8/asc/1")
    page.get_by_text("drain shard 99").click()
    expect(page.locator("main")).to_contain_text(f"{signal.id} of shard-99 is queued")
    queue.delete()
    expect(page.locator("h1")).to_have_text("This job has gone")
    site.client.delete(registry.key)


def test_another_applications_queues_are_not_shown_or_touched(site, page):
    theirs = Queue("emails", site.client)
    job = theirs.enqueue("builtins.print", description="their secret")
    Worker([theirs], connection=site.client, name="mailer").register_birth()
    theirs.failed_job_registry.add(job, ttl=600)
    before = site.client.hgetall(job.key)
    for path in ("view/queues", "view/workers", "data/queues.json", "data/workers.json"):
        answer = page.request.get(f"{site.url}/0/{path}")
        assert (answer.status, re.findall("emails|mailer", answer.text())) == (200, [])
    for path in (
        f"view/job/{job.id}",
        f"data/job/{job.id}.json",
        "view/jobs/emails/failed/8/asc/1",
    ):
        answer = page.request.get(f"{site.url}/0/{path}")
        assert (answer.status, "their secret" in answer.text()) == (404, False)
    for path in (f"job/{job.id}/requeue", "requeue/emails", "queue/emails/compact"):
        assert page.request.post(f"{site.url}/{path}").status in (200, 404)
    assert (site.client.hgetall(job.key), theirs.failed_job_registry.count) == (before, 1)


def test_markup_in_a_name_an_error_or_a_link_stays_text(site, ns, page, gate):
    [key] = fail(site, ns, gate, "marked")
    pauses.pause(site.store, cluster=MARKUP)
    text = quote(f'">{MARKUP}', "")
    for url, shown in [
        (site.url, f"RuntimeError: {MARKUP}"),
        (f"{site.url}/failures", key.name),
        (key_page(site, key), f"RuntimeError: {MARKUP} in {key.name}"),
        (f"{site.url}/search?q=onerror", key.name),
        (f"{site.url}/search?q={text}", MARKUP),
        (f"{site.url}/cluster?name={text}", MARKUP),
        (f"{site.url}/failures?controller={text}", MARKUP),
        (f"{site.url}/0/view/jobs/{quote(BREAKS_OUT, '')}/queued/8/asc/1", BREAKS_OUT),
        (f"{site.url}/0/view/jobs/shard-0/{text}/8/asc/1", MARKUP),
    ]:
        page.goto(url)
        expect(page.locator("main")).to_contain_text(shown)
        expect(page.locator(".notice.paused")).to_contain_text(MARKUP)
        assert (page.locator("img").count(), page.title() == "ran") == (0, False)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#toast")).to_have_text(f"Resumed the cluster {MARKUP}.")


def test_a_crawl_behind_a_tls_proxy_under_a_prefix_meets_no_500_and_loses_no_work(
    site, ns, browser, gate
):
    fail(site, ns, gate, "marked", "a", "b")
    ns.widget("refused", refusal="no")
    behind = dashboard(site, dashboard_password="sésame", dashboard_prefix="/ops/kubeshard/")
    login = {"username": "any", "password": "sésame"}
    with (
        TlsProxy(behind, "/ops/kubeshard", site.server) as proxy,
        tab(browser, ignore_https_errors=True, http_credentials=login) as page,
    ):
        root = f"https://127.0.0.1:{proxy.port}/ops/kubeshard/"
        page.goto(root)
        stale = page.evaluate(CRAWL, STALE_LINKS)
        assert {url: code for url, code in stale.items() if code not in (200, 400, 404)} == {}
        assert {url for url in stale if not url.removeprefix("POST ").startswith(root)} == set()
        assert {code for url, code in stale.items() if url.startswith("POST")} == {200}
        pressed = {url.split()[1].removeprefix(root) for url in stale if url.startswith("POST")}
        assert pressed == {"pause", "key/retry", "cause/retry"}
        reached = {re.sub(r"\?.*", "", url) for url, code in stale.items() if code == 200}
        assert {root + path for path in ("cluster", "cause", "key", "0/view/queues")} <= reached

        ns.widget("meanwhile", value=2)
        proxy.strips = True
        page.goto(root + "0/view/jobs")
        expect(page.locator("h1")).to_have_text("Failures")
        for left in range(len(pauses.pauses(site.store)), 0, -1):
            expect(page.locator(".notice.paused")).to_have_count(left)
            page.get_by_role("button", name="Resume").first.click()
        ns.expect_widget("meanwhile", value=2)
    assert status(site)["failing"] == 3


def test_beyond_loopback_it_needs_a_password_which_guards_everything(site):
    refused = site.kubeshard("dashboard", dashboard_host="0.0.0.0", dashboard_port=reserved_port())
    assert refused.process.wait(30) == 1
    assert "set KUBESHARD_DASHBOARD_PASSWORD" in refused.output()
    url = dashboard(site, dashboard_password="sésame")

    def code(password, path="/", body=None, **headers):
        headers["Authorization"] = f"Basic {b64encode(f'any:{password}'.encode()).decode()}"
        return http(0, "", Request(url + path, body, headers))[0]

    pause = ("/pause", b"cluster=main&controller=")
    paths = ("/", "/failures", "/static/live.js", "/0/data/queues.json", "/nowhere")
    assert {code("wrong", path) for path in paths} | {code("wrong", *pause)} == {401}
    assert code("sésame") == code("sésame", Host="dashboard.example.com") == 200
    assert code("sésame", *pause, Origin="https://example.com") == 403
    assert (code("sésame", "/requeue/shard-0"), code("sésame", "/pause", b"")) == (403, 400)
    assert code("", Host="[") == 401
    assert http(0, "", Request(site.url, headers={"Host": "["}))[0] in (400, 403)


def test_another_site_cannot_press_a_button(site, page):
    # To the browser, this is another site. It is served by the test.
    elsewhere = site.url.replace("127.0.0.1", "localhost") + "/elsewhere"
    fields = "<input name=cluster value=main><input name=controller>"
    form = f"<form method=post action={site.url}/pause>{fields}<button>Go</button></form>"
    page.route(elsewhere, lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto(elsewhere)
    with page.expect_response(f"{site.url}/pause") as answer:
        page.get_by_role("button").click()
    assert (answer.value.status, pauses.pauses(site.store)) == (403, [])
    page.unroute(elsewhere)


def test_a_broken_fleet_says_so_on_every_page(site, ns, page, gate):
    page.goto(site.url)
    fail(site, ns, gate, "a", "b")
    ns.widget("refused", refusal="no")
    expect(page.locator("[data-figure=stopped]")).to_have_text("1")
    site.producer.kill()
    expect(page.locator("h1")).to_contain_text("No producer is running")
    report = expect_figures_of_status(site, page)
    assert (report["producers"], report["failing"], report["stopped"]) == (0, 2, 1)
    for path in ("failures", "0/view/queues", "0/view/workers"):
        page.goto(f"{site.url}/{path}")
        expect(page.locator("#health")).to_contain_text("No producer is running")


def test_an_open_page_tells_of_an_outage_and_of_its_own_age(site, page):
    page.goto(f"{site.url}/0/view/workers")
    site.worker.kill()
    site.redis_server.stop()
    expect(page.locator("#stale")).to_contain_text(re.compile(r"is unavailable.* \d+ s old"))
    assert site.redis_server.password not in page.content()
    links = ["", "failures", "0/view/queues", "0/data/workers.json", *STALE_LINKS]
    found = page.evaluate(CRAWL, [f"/{link}" for link in links])
    assert {code for url, code in found.items() if "static" not in url} == {
        404,
        503,
    }
    for path in ("key/retry", "cause/retry", "pause", "resume", "job/x/requeue", "requeue/shard-0"):
        assert page.request.post(f"{site.url}/{path}").status == 503

    site.redis_server.start()
    expect(page.locator("#stale")).to_contain_text("No producer or worker has used Redis")
    assert site.client.keys() == []  # such as the shard count, which may be about to change
    site.store.check()
    expect(page.locator("#stale")).to_be_hidden()
    expect(page.locator("main")).to_contain_text("No worker is running")
