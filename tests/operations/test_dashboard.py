"""The dashboard in a browser, and behind a password."""

import shutil
import time
from base64 import b64encode
from urllib.parse import quote
from urllib.request import Request

import pytest
from playwright.sync_api import expect, sync_playwright
from rq import Queue

from kubeshard.store.rq_adapter.jobs import Serializer
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for, wait_until_listening
from tests.engine.test_workers import failed_jobs
from tests.support.installation import http
from tests.support.objects import becomes
from tests.support.redis_keys import PREFIX

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MARKUP = "<img src=x onerror=document.title='ran'>"
MARKED_UP = f"""
from pathlib import Path
from kubeshard import Controller
from tests.support.widget_controller import Widget

marked = Controller("marked", Widget, key=lambda widget: {MARKUP!r})

@marked.reconcile
def fail(widget, ctx):
    if Path(widget.spec.fails_while).exists():
        raise RuntimeError({MARKUP!r})
    ctx.patch_status(widget, value=1)
"""


def dashboard(site, **settings):
    port = reserved_port()
    child = site.kubeshard(
        "dashboard", redis_url=site.redis_server.url, dashboard_port=port, **settings
    )
    wait_until_listening(child, "the dashboard", port)
    return f"http://127.0.0.1:{port}"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_markup_stays_text_and_the_requeue_button_retries(site, ns, tmp_path):
    (gate := tmp_path / "gate").touch()
    (tmp_path / "marked.py").write_text(MARKED_UP)
    site.start_all(tmp_path / "marked.py")
    ns.widget("w", failsWhile=str(gate))
    url, [job] = dashboard(site), wait_for(lambda: failed_jobs(site), "the failure")
    # Far enough into its backoff that only the button can bring it back.
    site.client.hincrby(f"{PREFIX}failures", key := f"main\tmarked\t{MARKUP}", 30)
    timers = f"{PREFIX}timers"
    wait_for(
        lambda: (site.client.zscore(timers, f"retry\t{key}") or 0) > time.time() * 1000 + 9e5,
        "a backoff",
    )
    gate.unlink()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.goto(url)
        expect(page.locator("tr[data-role=queue]")).to_have_count(16)
        page.goto(f"{url}/0/view/workers")
        expect(page.locator("tr[data-role=worker]")).to_have_count(1)
        for path in (f"job/{job.id}", f"jobs/{job.origin}/failed/8/asc/1"):
            page.goto(f"{url}/0/view/{path}")
            expect(page.locator("pre.exc_info")).to_contain_text(f"RuntimeError: {MARKUP}")
            expect(page.get_by_text(f"reconcile marked {MARKUP} in main")).to_be_visible()
            assert (page.locator("img[src=x]").count(), page.title() == "ran") == (0, False)
        page.locator("[data-role=requeue-job-btn]").click()
        ns.expect_widget("w", value=1)
    becomes(lambda: failed_jobs(site), [])


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_no_part_of_a_link_and_no_name_of_a_queue_becomes_script_or_markup(site):
    texts = [
        "x');}});document.title='ran';$(document).on('x',function(){if(0){('",
        f'">{MARKUP}',
        "back\\",
    ]
    queue = Queue(texts[1], site.client, serializer=Serializer)
    job = queue.enqueue("builtins.print", description=MARKUP, meta={MARKUP: MARKUP})
    url = dashboard(site)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error.message))

        def visit(*parts):
            page.goto(f"{url}/0/view/{'/'.join(quote(part, '') for part in parts)}")

        def expect_only_text():
            assert (page.locator("img[src=x]").count(), page.title() == "ran") == (0, False)
            assert errors == []

        for text in texts:
            visit("jobs", text, "queued", "8", "asc", "1")
            expect_only_text()
            (name := page.locator("#select-queue")).click()  # which empties it until the mouse goes
            page.mouse.move(0, 0)
            expect(name).to_have_value(text)
            for parts in (("jobs", "q", text, "8", "asc", "1"), ("job", text)):
                visit(*parts)
                expect_only_text()
        for parts, shown in [
            (("queues",), queue.name),
            (("jobs", queue.name, "queued", "8", "asc", "1"), MARKUP),
            (("job", job.id), queue.name),
        ]:
            visit(*parts)
            expect(page.get_by_text(shown, exact=parts[0] != "job").first).to_be_visible()
            expect_only_text()


def test_beyond_loopback_it_needs_a_password(site):
    refused = site.kubeshard("dashboard", dashboard_host="0.0.0.0", dashboard_port=reserved_port())
    assert refused.process.wait(30) == 1
    assert "set KUBESHARD_DASHBOARD_PASSWORD" in refused.output()
    url = dashboard(site, dashboard_password="sésame")

    def status(password, path="/", **headers):
        headers["Authorization"] = f"Basic {b64encode(f'any:{password}'.encode()).decode()}"
        return http(0, "", Request(url + path, headers=headers))[0]

    assert http(0, "", Request(f"{url}/0/data/queues.json"))[0] == status("wrong") == 401
    assert status("sésame") == status("sésame", Host="dashboard.example.com") == 200
    assert (
        status("sésame", Origin="https://example.com")
        == status("sésame", "/requeue/shard-0")
        == 403
    )
