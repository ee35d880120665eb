"""Starts the dashboard, and reads its pages with and without a browser."""

import http.client
import re
import ssl
from contextlib import closing
from http.server import BaseHTTPRequestHandler

from kubeshard_cli.sandbox.waiting import reserved_port, wait_until_listening
from tests.support.tunnel import LoopbackServer

# It runs in the browser. It follows every link and presses every button that it can reach, and
# returns each answer's status. Of links that differ only in a number, it follows a few.
CRAWL = """async (start) => {
  const statuses = {}, alike = {}, queue = start.map((url) => [new URL(url, location)]), forms = [];
  for (const list of [queue, forms]) for (const [url, body] of list) {
    const name = body ? `POST ${url} ${body}` : url.href, shape = name.replace(/[0-9]+/g, "");
    if (name in statuses || (alike[shape] = (alike[shape] ?? 0) + 1) > 3) continue;
    const response = await fetch(url, body && { method: "POST", body })
      .catch((error) => Promise.reject(Error(`${name}: ${error}`)));
    statuses[name] = response.status;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (page.querySelector("img, script:not([src])")) statuses[name] = "has markup";
    for (const each of page.querySelectorAll("[href]:not([rel=icon]), [src], form")) {
      const target = ["href", "src", "action"].map((attribute) => each.getAttribute(attribute));
      const next = new URL(target.find(Boolean), response.url);
      next.hash = "";
      if (each.method === "post") forms.push([next, new URLSearchParams(new FormData(each))]);
      else queue.push([next]);
    }
  }
  return statuses;
}"""


def dashboard(site, **settings):
    """Returns its URL."""
    port = reserved_port()
    child = site.kubeshard(
        "dashboard", redis_url=site.redis_server.url, dashboard_port=port, **settings
    )
    site.callback(lambda: print(child.output()))
    wait_until_listening(child, "the dashboard", port)
    return f"http://127.0.0.1:{port}"


def figure(html, name):
    return re.search(f'data-figure="{name}">([^<]*)', html)[1]


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        if not self.path.startswith(self.server.prefix):
            self.send_error(502)
            return
        path = self.path.removeprefix(self.server.prefix) if self.server.strips else self.path
        with closing(http.client.HTTPConnection(self.server.behind)) as upstream:
            upstream.request(self.command, path, body, headers)
            answer = upstream.getresponse()
            content = answer.read()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = forward


class TlsProxy(LoopbackServer):
    """It serves only what is under `prefix`, and sends its own `Host`, as nginx does."""

    def __init__(self, url, prefix, api_server):
        self.behind, self.prefix, self.strips = url.removeprefix("http://"), prefix, False
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*(api_server.folder / f"apiserver.{end}" for end in ("crt", "key")))
        super().__init__(_Forward, tls)
