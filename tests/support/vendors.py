"""What the stand-in cloud answers as each vendor: routes, rules, error bodies and rate limits."""

import time
from bisect import bisect
from hashlib import md5
from math import ceil


class Refusal(Exception):
    def __init__(self, status, message, code=1000, retry_after=None):
        self.status, self.message, self.code = status, message, code
        self.headers = {"retry-after": retry_after} if retry_after else {}


def zone_id(zone):
    """What Cloudflare calls it."""
    return md5(zone.encode()).hexdigest()


def relative_name(zone, name):
    """Both vendors ignore case, a final dot and the zone's own name, and store Punycode."""
    name = name.lower().encode("idna").decode().removesuffix(".")
    return "@" if name == zone else name.removesuffix(f".{zone}")


def _full_name(zone, record):
    return f"{record['name']}.{zone}".removeprefix("@.")


class _Vendor:
    def __init__(self, cloud):
        self.cloud = cloud
        self._admitted = []

    def _window(self, seconds):
        """How many requests came in that time, and in how long the oldest stops counting."""
        now = time.time()
        first = bisect(self._admitted, now - seconds)
        oldest = self._admitted[first] if first < len(self._admitted) else now
        return len(self._admitted) - first, ceil(oldest + seconds - now)

    def _page(self, items, query):
        size = self.cloud.page_size
        start = (int(query.get("page", 1)) - 1) * size
        return items[start : start + size], ceil(len(items) / size)

    def _find(self, zone, query):
        """The filter takes only a full name."""
        return [
            record
            for record in self.cloud.zones[zone].values()
            if query.get("type") in (None, record["type"])
            and query.get("name", "").lower() in ("", _full_name(zone, record))
        ]

    def _write(self, method, zone, number, fields):
        cloud, records = self.cloud, self.cloud.zones[zone]
        if "name" in fields:
            fields["name"] = relative_name(zone, fields["name"])
        if method == "POST":
            record = cloud.add_record(zone, fields.pop("name"), fields.pop("data"), **fields)
        elif method == "DELETE":
            record = records.pop(int(number[0]))
        else:
            (record := records[int(number[0])]).update(fields)
        name = record["name"]
        cloud.history.append((time.time(), zone, name, cloud.records(zone, name)))
        return record


class DigitalOcean(_Vendor):
    """The limits are lifted until a test sets them. The real ones are 250, 5,000 and 12."""

    NOT_FOUND = Refusal(404, "The resource you were accessing could not be found.")
    per_minute = per_hour = purchases_per_minute = 1_000_000

    def admit(self, given, token, headers):
        if given["Authorization"] != f"Bearer {token}":
            raise Refusal(401, "Unable to authenticate you")
        (in_hour, reset), (in_minute, wait) = self._window(3600), self._window(60)
        headers["ratelimit-limit"] = self.per_hour
        headers["ratelimit-remaining"] = max(0, self.per_hour - in_hour - 1)
        headers["ratelimit-reset"] = int(time.time()) + reset
        if in_minute >= self.per_minute:
            raise Refusal(429, "API Rate limit exceeded.", retry_after=wait)
        if in_hour >= self.per_hour:
            raise Refusal(429, "API Rate limit exceeded.")
        self._admitted.append(time.time())

    def error_body(self, refusal):
        names = {401: "unauthorized", 404: "not_found", 422: "unprocessable_entity"}
        name = (names | {429: "too_many_requests"}).get(refusal.status, "server_error")
        return {"id": name, "message": refusal.message}

    def route(self, method, parts, query, body):
        match method, parts:
            case _, ["v2", "reserved_ips" | "floating_ips" as plural, *rest]:  # its former name
                return self._route_addresses(method, plural, rest, query, body)
            case "GET", ["v2", "droplets", number]:
                held = [ip for ip, holder in self.cloud.holders.items() if holder == int(number)]
                v4 = [{"ip_address": ip, "type": "public"} for ip in ("198.51.100.1", *held)]
                return 200, {"droplet": {"networks": {"v4": v4}}}
            case "GET", ["v2", "domains", zone, "records"]:
                return 200, self._listing("domain_records", self._find(zone, query), query)
            case _, ["v2", "domains", zone, "records", *number]:
                if body.get("ttl", 30) < 30:
                    raise Refusal(422, "Ttl must be at least 30")
                record = self._write(method, zone, number, dict(body))
                return {"POST": 201, "PUT": 200, "DELETE": 204}[method], {"domain_record": record}
        raise self.NOT_FOUND

    def _route_addresses(self, method, plural, parts, query, body):
        match method, parts:
            case "POST", []:
                return 202, {plural[:-1]: self._address(self._sell(body["region"]))}
            case "GET", []:
                addresses = list(map(self._address, self.cloud.holders))
                return 200, self._listing(plural, addresses, query)
            case "GET", [ip]:
                return 200, {plural[:-1]: self._address(ip)}
            case "POST", [ip, "actions"]:
                return 201, {"action": self._assign(ip, body["droplet_id"])}
            case "GET", [_, "actions", number]:
                return 200, {"action": self.cloud.actions[int(number)]}
        raise self.NOT_FOUND

    def _listing(self, name, items, query):
        page, pages = self._page(items, query)
        links = {"pages": {"next": "more"}} if int(query.get("page", 1)) < pages else {}
        return {name: page, "links": links, "meta": {"total": len(items)}}

    def _address(self, ip):
        holder, region = self.cloud.holders[ip], self.cloud.regions.get(ip, "nyc3")
        return {"ip": ip, "droplet": holder and {"id": holder}, "region": {"slug": region}}

    def _sell(self, region):
        cloud, now = self.cloud, time.time()
        if not region:
            raise Refusal(422, "region is required")
        if sum(at > now - 60 for at in cloud.bought.values()) >= self.purchases_per_minute:
            raise Refusal(429, "API Rate limit exceeded.", retry_after=60)
        cloud.bought[ip := cloud.new_ip()] = now
        cloud.regions[ip] = region.lower()
        return ip

    def _assign(self, ip, droplet):
        cloud = self.cloud
        pending = [each for each in cloud.actions.values() if each["status"] == "in-progress"]
        if any(each["ip"] == ip for each in pending):
            raise Refusal(422, "The floating IP already has a pending event.")
        if droplet in cloud.locked or any(each["droplet"] == droplet for each in pending):
            raise Refusal(422, "Droplet already has a pending event.")
        if cloud.holders[ip] == droplet or droplet in cloud.holders.values():
            raise Refusal(422, "Droplet is already assigned to a reserved IP.")
        action = {"id": next(cloud.ids), "ip": ip, "droplet": droplet, "status": "in-progress"}
        cloud.actions[action["id"]] = dict(action)
        cloud.end_action(action["id"], cloud.action_ends)
        return action | {"completed_at": None}


class Cloudflare(_Vendor):
    """Its zones are on the free plan. The real limit is 1,200."""

    NOT_FOUND = Refusal(404, "Could not route, perhaps your object identifier is invalid?", 7003)
    per_5_minutes = 1_000_000

    def admit(self, given, token, headers):
        if given["Authorization"] != f"Bearer {token}" or "X-Auth-Email" in given:
            raise Refusal(401, "Authentication error", 10000)
        used, reset = self._window(300)
        headers["ratelimit"] = f'"default";r={max(0, self.per_5_minutes - used - 1)};t={reset}'
        headers["ratelimit-policy"] = f'"default";q={self.per_5_minutes};w=300'
        if used >= self.per_5_minutes:
            raise Refusal(429, "Please wait and consider throttling your requests", 971, reset)
        self._admitted.append(time.time())

    def error_body(self, refusal):
        error = {"code": refusal.code, "message": refusal.message}
        if 9000 <= refusal.code < 10000:
            error = {"code": 1004, "message": "DNS Validation Error", "error_chain": [error]}
        return {"success": False, "errors": [error], "messages": [], "result": None}

    def route(self, method, parts, query, body):
        zone = {zone_id(name): name for name in self.cloud.zones}[parts[3]]
        match method, parts[4:]:
            case "GET", []:
                answer = {"result": {"id": parts[3], "name": zone, "plan": {"legacy_id": "free"}}}
            case "GET", ["dns_records"]:
                page, pages = self._page(self._find(zone, query), query)
                result = [self._shown(zone, record) for record in page]
                answer = {"result": result, "result_info": {"total_pages": pages}}
            case _, ["dns_records", *number]:
                fields = {} if method == "DELETE" else self._checked(zone, number, body)
                answer = {"result": self._shown(zone, self._write(method, zone, number, fields))}
            case _:
                raise self.NOT_FOUND
        return 200, {"success": True, "errors": [], "messages": [], **answer}

    def _checked(self, zone, number, body):
        old = self.cloud.zones[zone][int(number[0])] if number else {}
        proxied, ttl = body.get("proxied", old.get("proxied", False)), body.get("ttl", 1)
        if ttl != 1 and not 60 <= ttl <= 86400:
            raise Refusal(
                400, "TTL must be between 60 and 86400 seconds, or 1 for Automatic.", 9021
            )
        if proxied and body["content"].startswith("172."):  # the tests' private addresses
            raise Refusal(400, "This target is not allowed for a proxied record.", 9003)
        others = self.cloud.records(zone, body["name"])
        if body["content"] != old.get("data") and body["content"] in others:
            raise Refusal(400, "An identical record already exists.", 81058)
        fields = {"name": body["name"], "data": body["content"], "proxied": proxied}
        return fields | {"ttl": 1 if proxied else ttl}

    def _shown(self, zone, record):
        shown = {"id": str(record["id"]), "name": _full_name(zone, record), "type": record["type"]}
        proxied = record.get("proxied", False)
        return shown | {"content": record["data"], "ttl": record["ttl"], "proxied": proxied}
