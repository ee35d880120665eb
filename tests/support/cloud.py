"""A loopback stand-in for DigitalOcean and Cloudflare. It keeps state, pages, limits and fails."""

import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

TOKEN = "stand-in-token"


class Request(NamedTuple):
    at: float
    method: str
    path: str
    body: dict
    status: int


class Refusal(Exception):
    pass


class Cloud:
    def __init__(self):
        self.holders = {}  # ip -> droplet number or None
        self.zones = {}  # zone -> id -> record
        self.actions, self.bought = {}, {}
        self.requests = []
        self.history = []  # (time, zone, name, addresses) after each DNS write
        self.action_ends = "completed"  # or errored, vanished, or in-progress for never
        self.per_minute = None
        self.page_size = 2
        self.before = lambda method, path: None
        self._faults = {}
        self._ids = itertools.count(1)
        self._lock = threading.RLock()
        self.released = threading.Event()

    def __enter__(self):
        cloud = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def answer(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                allowed = self.headers["Authorization"] == f"Bearer {TOKEN}"
                status, body, headers = cloud._serve(self.command, self.path, sent, allowed)
                data = b"" if status == 204 else json.dumps(body).encode()
                self.send_response(status)
                headers |= {"Content-Length": len(data), "Content-Type": "application/json"}
                for header in headers.items():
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
            "CLOUDFLARE_API_URL": f"{url}/client/v4",
            "CLOUDFLARE_TOKEN": TOKEN,
        }
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()

    def new_ip(self, holder=None):
        number = next(self._ids)
        self.holders[ip := f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"] = holder
        return ip

    def add_record(self, zone, name, ip, **fields):
        record = {"id": next(self._ids), "type": "A", "name": name, "data": ip, "ttl": 1800}
        self.zones.setdefault(zone, {})[record["id"]] = record | fields

    def records(self, zone, name):
        with self._lock:
            found = self.zones[zone].values()
            return sorted(r["data"] for r in found if (r["type"], r["name"]) == ("A", name))

    def fail(self, pattern, status):
        """Matching requests get that status, or "hang" until `released`. None ends it."""
        self._faults = {**self._faults, pattern: status}

    def calls(self, pattern, since=0):
        return [r for r in self.requests[since:] if re.search(pattern, f"{r.method} {r.path}")]

    def writes(self, since=0):
        return [request for request in self.requests[since:] if request.method != "GET"]

    def _serve(self, method, target, sent, allowed):
        at, body, headers = time.time(), json.loads(sent or "{}"), {}
        path, _, query = target.partition("?")
        self.before(method, path)
        line = f"{method} {target}"
        fault = next((s for p, s in self._faults.items() if s and re.search(p, line)), None)
        if fault == "hang":
            self.requests.append(Request(at, method, target, body, 0))
            self.released.wait()
            fault = 503
        with self._lock:
            try:
                if self.per_minute is not None:
                    left = self.per_minute - sum(r.at > at - 60 for r in self.requests)
                    headers = {"ratelimit-limit": self.per_minute, "ratelimit-reset": int(at) + 60}
                    headers["ratelimit-remaining"] = max(0, left - 1)
                    fault = fault or (left <= 0 and 429)
                if fault == 429:
                    headers["retry-after"] = 3
                if fault or not allowed:
                    raise Refusal(fault or 401)
                parts = [unquote(part) for part in path.split("/")[1:]]
                status, answer = self._route(method, parts, dict(parse_qsl(query)), body)
            except (Refusal, KeyError) as error:
                status = error.args[0] if isinstance(error, Refusal) else 404
                answer = {"id": "refused", "message": f"stand-in says {status}"}
            self.requests.append(Request(at, method, target, body, status))
        return status, answer, headers

    def _route(self, method, parts, query, body):
        match method, parts:
            case "POST", ["v2", "floating_ips"]:
                if not body["region"]:
                    raise Refusal(422)
                self.bought[ip := self.new_ip()] = time.time()
                return 202, {"floating_ip": {"ip": ip, "droplet": None}}
            case "GET", ["v2", "floating_ips", ip]:
                droplet = self.holders[ip] and {"id": self.holders[ip]}
                return 200, {"floating_ip": {"ip": ip, "droplet": droplet}}
            case "POST", ["v2", "floating_ips", ip, "actions"]:
                return 201, {"action": self._assign(ip, body["droplet_id"])}
            case "GET", ["v2", "floating_ips", _, "actions", number]:
                return 200, {"action": self.actions[int(number)]}
            case "GET", ["v2", "droplets", number]:
                held = [ip for ip, holder in self.holders.items() if holder == int(number)]
                v4 = [{"ip_address": ip, "type": "public"} for ip in ("198.51.100.1", *held)]
                return 200, {"droplet": {"networks": {"v4": v4}}}
            case "GET", ["v2", "domains", zone, "records"]:
                name = query.get("name", "").removesuffix(f".{zone}")
                page, pages = self._page(zone, query | {"name": name})
                links = {"pages": {"next": "more"}} if int(query["page"]) < pages else {}
                return 200, {"domain_records": page, "links": links}
            case _, ["v2", "domains", zone, "records", *number]:
                self._write(method, zone, number, body)
                return {"POST": 201, "PUT": 200, "DELETE": 204}[method], {}
            case "GET", ["client", "v4", "zones", zone, "dns_records"]:
                page, pages = self._page(zone, query)
                result = [r | {"id": str(r["id"]), "content": r["data"]} for r in page]
                return 200, {"result": result, "result_info": {"total_pages": pages}}
            case _, ["client", "v4", "zones", zone, "dns_records", *number]:
                self._write(method, zone, number, body | {"data": body.get("content")})
                return 200, {"success": True, "result": {}}
        raise Refusal(404)

    def _assign(self, ip, droplet):
        moving = any(a["ip"] == ip and a["status"] == "in-progress" for a in self.actions.values())
        if self.holders[ip] == droplet or droplet in self.holders.values() or moving:
            raise Refusal(422)
        action = {"id": next(self._ids), "ip": ip, "droplet": droplet, "status": "in-progress"}
        self.actions[action["id"]] = dict(action)
        self.end_action(action["id"], self.action_ends)
        return action | {"completed_at": None}

    def end_action(self, number, how):
        action = self.actions[number]
        action["status"] = how
        if how in ("completed", "vanished"):
            self.holders[action["ip"]] = action["droplet"]
        if how == "vanished":
            del self.actions[number]

    def _page(self, zone, query):
        found = [
            record
            for record in self.zones[zone].values()
            if all(query.get(key, "") in ("", record[key]) for key in ("type", "name"))
        ]
        start = (int(query["page"]) - 1) * self.page_size
        return found[start : start + self.page_size], -(-len(found) // self.page_size)

    def _write(self, method, zone, number, body):
        records = self.zones[zone]
        name = records[int(number[0])]["name"] if number else body["name"]
        if method == "POST":
            self.add_record(zone, name, body["data"], ttl=body.get("ttl", 1800))
        elif method == "DELETE":
            del records[int(number[0])]
        else:
            records[int(number[0])] |= body
        self.history.append((time.time(), zone, name, self.records(zone, name)))
