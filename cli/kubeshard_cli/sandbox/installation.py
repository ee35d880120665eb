"""A Redis and kubeshard's real processes on it, beside an API server that already runs."""

import contextlib
import json
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen
from uuid import uuid4

import msgspec

from kubeshard.api.resource import decode_head
from kubeshard.errors import KubeshardError
from kubeshard.key import SEPARATOR, scoped
from kubeshard.kube.cluster import Page, metadata_only
from kubeshard.kube.paths import parse_path
from kubeshard.manifests.permissions import ROLL_CALL_PATH
from kubeshard.settings import Settings
from kubeshard.store import keys
from kubeshard.store.connection import Store
from kubeshard.store.fleet.reports import FOLLOWING, WatchState
from kubeshard.store.inspection.overview import overview
from kubeshard.store.workqueue.backlog import backlog
from kubeshard_cli.children import Child, stop_all
from kubeshard_cli.sandbox.api_server import LIMITED, ApiServer
from kubeshard_cli.sandbox.sandbox import Sandbox
from kubeshard_cli.sandbox.waiting import reserved_port, wait_for

_GIVE_UP_AFTER = 5  # failures in a row


def http(port: int, path: str, request: Request | None = None) -> tuple[int, str]:
    """The status and body; status 0 while nothing listens."""
    try:
        with urlopen(request or f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except (URLError, ConnectionError):
        return 0, ""


class Installation(Sandbox):
    def __init__(self, server: ApiServer) -> None:
        super().__init__()
        self.server = server
        self.children: list[Child] = []
        self._producers: list[Child] = []
        self._roll_calls = {"default"}
        """The namespaces that may have a Lease of the roll call."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.callback(self._leave_roll_call)
        # A token of the developer's own must never reach a real cloud.
        self.variables = {"DIGITALOCEAN_ACCESS_TOKEN": "", "CLOUDFLARE_TOKEN": ""}
        self.redis_server = self.redis()
        self.client = self.redis_server.client
        self.store = Store(self.redis_server.url, Settings.shard_count)
        self.kubeconfig = self.write_kubeconfig(self.server.config(LIMITED))
        # pytest shows this if the test has failed.
        self.callback(lambda: print(*(child.output() for child in self.children), sep=""))
        return self

    def _leave_roll_call(self) -> None:
        """Deletes the roll call's Lease, or the next test would wait for our entry to expire."""
        for namespace in self._roll_calls:
            with contextlib.suppress(KubeshardError):
                path = ROLL_CALL_PATH.replace("/default/", f"/{namespace}/")
                self.server.cluster.request("DELETE", path, timeout=2)

    def write_kubeconfig(self, *configs: object) -> str:
        paths = [self.folder / uuid4().hex for _ in configs]
        for path, config in zip(paths, configs, strict=True):
            path.write_text(json.dumps(config))
        return ":".join(map(str, paths))

    def launch(
        self, role: str, controllers: str | Path, *, ready: bool = True, **settings: object
    ) -> Child:
        port = reserved_port()
        defaults = {"kubeconfig": self.kubeconfig, "redis_url": self.redis_server.url}
        given = {**defaults, "http_host": "127.0.0.1", "http_port": port, **settings}
        child = self.kubeshard(role, controllers=controllers, **given)
        child.port = port
        self._roll_calls.update(filter(None, str(settings.get("namespaces") or "").split(",")))
        self.children.append(child)
        if role == "producer":
            self._producers.append(child)
        if ready:
            self.wait_until_ready(child)
        return child

    def start_all(self, controllers: str | Path, workers: int = 1, **settings: Any) -> list[Child]:
        roles = ["producer", *["worker"] * workers]
        children = [self.launch(role, controllers, ready=False, **settings) for role in roles]
        for child in children:
            self.wait_until_ready(child)
        return children

    def stop(self, *children: Child) -> None:
        stop_all(children)

    def wait_until_ready(self, child: Child) -> None:
        wait_for(lambda: not child.running or http(child.port, "/readyz")[0] == 200, "readiness")
        if not child.running:
            raise KubeshardError(child.output())

    def is_idle(self) -> bool:
        """No key is due, running, or waiting for the cache to show its writes."""

        def is_busy() -> bool:
            return bool(
                self.client.exists(keys.LEASES.name(), keys.FANOUTS.name())
                or self.client.keys(keys.EXPECTED.name("*"))
                or self._is_requeuing()
            )

        return not (is_busy() or backlog(self.store).total() or is_busy())

    def _is_requeuing(self) -> bool:
        """Whether a requeue is under way.

        One for a controller that no worker runs never ends, so it is ignored.
        """
        subqueues = self.store.command("HKEYS", keys.REQUEUES.name())
        workers = overview(self.store).workers if subqueues else []
        running = {name for worker in workers for name in worker.controllers}
        return any(subqueue.decode().partition(SEPARATOR)[2] in running for subqueue in subqueues)

    def settle(self, timeout: float = 30) -> None:
        """Returns once every change so far, and all that followed from it, has been reconciled.

        Timers are not waited for. A key that keeps failing raises, with its error.
        """
        obstacle = [""]

        def is_settled() -> bool:
            obstacle[0] = self._obstacle() or self._obstacle()  # a pass may end during the first
            return not obstacle[0]

        try:
            wait_for(is_settled, "all to settle", timeout)
        except KubeshardError as error:
            raise AssertionError(f"{error}: {obstacle[0]}".removesuffix(": ")) from None

    def _obstacle(self) -> str:
        for key in (whole := overview(self.store)).failing_keys:
            if key.failures >= _GIVE_UP_AFTER:
                raise AssertionError(f"{key.controller} fails on {key.name}: {key.error}")
        if blamed := next(iter(whole.blamed_keys), None):
            return f"{blamed.controller} fails on {blamed.name}: {blamed.error}"
        pages = [http(each.port, "/watches")[1] for each in self._producers if each.running]
        watches = [w for page in pages for w in msgspec.json.decode(page, type=list[WatchState])]
        if not watches or self.store.command("HLEN", keys.WATCH_HOLDERS.name()) != len(watches):
            return "some watches have not started"
        for watch in watches:
            if watch.state != FOLLOWING or not self._has_caught_up(watch):
                return f"the watch {watch.watch} is behind. {watch.error}"
        if whole.failing or self.client.keys(keys.WAITING.name("*")) or not self.is_idle():
            return "keys are still being reconciled"
        return ""

    def _has_caught_up(self, watch: WatchState) -> bool:
        body = self.server.cluster.request("GET", watch.path, accept=metadata_only("List"))
        live = [
            decode_head(item).metadata for item in msgspec.json.decode(body, type=Page).items or ()
        ]
        views: Any = self.client.smembers(keys.VIEWS.name(scoped(watch.cluster, watch.watch)))
        # With `--namespaces`, other watches fill the same views.
        target = parse_path(watch.path)
        prefix = f"{target.namespace}/".encode() if target and target.namespace else b""
        cached = {
            name
            for view in views
            for name in self.store.command("HKEYS", keys.ENTRIES.name(view.decode()))
            if name.startswith(prefix)
        }
        newest = max((int(each.resource_version) for each in live), default=0)
        return newest <= int(watch.version) and cached <= {each.full_name.encode() for each in live}
