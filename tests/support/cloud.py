"""A loopback stand-in for DigitalOcean and Cloudflare. It keeps state, is slow and fails on demand.

Both vendors serve the same zones. A record is stored under its name relative to the zone.
"""

import itertools
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from tests.support.vendors import Cloudflare, DigitalOcean, Refusal, relative_name

TOKEN = "stand-in-token"
BUY = r"^POST /v2/\w+_ips$"


class Request(NamedTuple):
    at: float
    method: str
    path: str
    body: dict
    status: int


@dataclass
class Fault:
    status: int | str | None = None
    times: float = inf
    acts: bool = False
    late: float = 0


class Cloud:
    def __init__(self):
        self.holders = {}  # ip -> droplet number or None
        self.regions = {}  # ip -> region, where that is not nyc3
        self.locked = set()  # droplets that have an event pending, such as a resize
        self.zones = {}  # zone -> id -> record
        self.actions, self.bought = {}, {}
        self.requests = []
        self.history = []  # (time, zone, name, addresses) after each DNS write
        self.action_ends = "completed"  # or errored, vanished, or in-progress for never
        self.page_size = 2
        self.before = lambda method, path: None
        self.digitalocean, self.cloudflare = DigitalOcean(self), Cloudflare(self)
        self.ids = itertools.count(1)
        self.released = threading.Event()
        self._faults = {}
        self._lock = threading.RLock()

    def __enter__(self):
        cloud = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1
            # A large answer is two writes. The second would wait 40 ms for the ACK of the first.
            disable_nagle_algorithm = True

            def answer(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body, headers = cloud._serve(self.command, self.path, sent, self.headers)
                if not status:
                    self.close_connection = True
                    return
                is_page = isinstance(body, str)
                data = b"" if status == 204 else (body if is_page else json.dumps(body)).encode()
                self.send_response(status)
                headers["Content-Type"] = "text/html" if is_page else "application/json"
                for header in (headers | {"Content-Length": len(data)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                """Workers are killed in the middle of requests."""

        self._server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "DIGITALOCEAN_API_URL": url,
            "DIGITALOCEAN_ACCESS_TOKEN": TOKEN + "\n",  # as a Secret often has it
            "DIGITALOCEAN_REQUESTS_PER_MINUTE": "1000000",
            "DIGITALOCEAN_REQUESTS_PER_HOUR": "1000000",
            "DIGITALOCEAN_PURCHASES_PER_MINUTE": "1000000",
            "CLOUDFLARE_API_URL": f"{url}/client/v4",
            "CLOUDFLARE_TOKEN": TOKEN,
        }
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()

    def new_ip(self, holder=None):
        with self._lock:
            number = next(self.ids)
            self.holders[ip := f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"] = holder
        return ip

    def add_record(self, zone, name, ip, **fields):
        record = {"id": next(self.ids), "type": "A", "name": name, "data": ip, "ttl": 1800}
        with self._lock:
            self.zones.setdefault(zone, {})[record["id"]] = (record := record | fields)
        return record

    def records(self, zone, name):
        with self._lock:
            found, name = self.zones[zone].values(), relative_name(zone, name)
            return sorted(r["data"] for r in found if (r["type"], r["name"]) == ("A", name))

    def end_action(self, number, how):
        action = self.actions[number]
        action["status"] = how
        if how in ("completed", "vanished"):
            self.holders[action["ip"]] = action["droplet"]
        if how == "vanished":
            del self.actions[number]

    def fail(self, pattern, status, *, times=inf, acts=False):
        """Matching requests get that status. With `acts` they take effect all the same.

        In place of a status, "hang" waits until `released`, "drop" closes the connection, "page"
        is a proxy's own 404, and None ends the fault.
        """
        self._faults = {**self._faults, pattern: Fault(status, times if status else 0, acts)}

    def answer_late(self, pattern, seconds, *, times=inf):
        """Matching requests take effect at once, and are answered after that long."""
        self._faults = {**self._faults, pattern: Fault(None, times, late=seconds)}

    def calls(self, pattern, since=0):
        return [r for r in self.requests[since:] if re.search(pattern, f"{r.method} {r.path}")]

    def writes(self, since=0):
        return [request for request in self.requests[since:] if request.method != "GET"]

    def _serve(self, method, target, sent, given):
        at, body = time.time(), json.loads(sent or "{}")
        path, _, query = target.partition("?")
        vendor = self.cloudflare if path.startswith("/client/") else self.digitalocean
        self.before(method, path)
        fault = self._fault_for(f"{method} {target}")
        if fault.status == "hang":
            self.requests.append(Request(at, method, target, body, 0))
            self.released.wait()
        with self._lock:
            headers = {}
            try:
                vendor.admit(given, TOKEN, headers)
                if fault.acts or not fault.status:
                    parts = [unquote(part) for part in path.split("/")[1:]]
                    status, answer = vendor.route(method, parts, dict(parse_qsl(query)), body)
                if fault.status == "page":
                    status, answer, headers = 404, "<h1>404 page not found</h1>", {}
                elif fault.status == "drop":
                    status, answer = 0, None
                elif fault.status:
                    code = 503 if fault.status == "hang" else fault.status
                    raise Refusal(code, f"stand-in says {code}", retry_after=3 * (code == 429))
            except KeyError:
                status, answer = 404, vendor.error_body(vendor.NOT_FOUND)
            except Refusal as refusal:
                status, answer = refusal.status, vendor.error_body(refusal)
                headers |= refusal.headers
            self.requests.append(Request(at, method, target, body, status))
        self.released.wait(fault.late)
        return status, answer, headers

    def _fault_for(self, line):
        with self._lock:
            for pattern, fault in self._faults.items():
                if fault.times > 0 and re.search(pattern, line):
                    fault.times -= 1
                    return fault
        return Fault()
