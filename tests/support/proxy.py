"""A loopback proxy in front of a real API server, which can hold back or lose its answers."""

import asyncio
import contextlib
import re
import socket
import ssl
import struct
import threading
import time

from kubeshard_cli.sandbox.waiting import reserved_port


class Proxy:
    def __init__(self, server):
        self.server = server
        self.port = reserved_port()
        self.refusing = False
        self.latency = 0
        """Seconds by which each request is delayed."""
        self.lost = self.swallowed = self.failed = self.closed_idle = 0
        self._idle_limit, self._resets = None, False
        self._hold = self._lose = self._swallow = self._fail = self._written_to = None
        self._connections, self.failed_at = [], []

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        # It shows the server's own certificate, so that it can read the request lines.
        front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        front.load_cert_chain(*(self.server.folder / f"apiserver.{e}" for e in ("crt", "key")))
        self._listener = self._run(
            asyncio.start_server(self._relay, "127.0.0.1", self.port, ssl=front)
        )
        return self

    def __exit__(self, *_):
        async def close():
            self._listener.close()
            await asyncio.sleep(0)  # a relay that is cancelled before its start would be logged
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self._run(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def hold(self, request):
        """Answers to matching request lines wait until `release`."""
        self._hold = request

    def release(self):
        self._hold = None

    def lose_next_answer(self, request):
        self._lose = request

    def lose_first_answers(self):
        """Of the writes to each resource."""
        self._written_to = set()

    def _is_first_write(self, request):
        method, path = request.split()[:2]
        parts = re.sub(r"/namespaces/[^/]+/", "/", path.partition("?")[0]).split("/")
        if self._written_to is None or method == "GET" or "dryRun" in path:
            return False
        known = len(self._written_to)
        self._written_to.add(parts[3 if parts[1] == "api" else 4])
        return len(self._written_to) > known

    def swallow(self, request):
        """Matching requests never reach the server, and get no answer."""
        self._swallow = request

    def fail(self, request, status=503, body=None, retry_after=2):
        """Matching requests get that from the proxy, as from a load balancer. None ends that."""
        if body is None:
            body = b"404 page not found\n" if status == 404 else b""
        wait = b"Retry-After: %d\r\n" % retry_after if status == 429 else b""
        head = b"HTTP/1.1 %d No\r\n%sContent-Length: %d\r\n\r\n" % (status, wait, len(body))
        self._failure, self._fail = head + body, request

    def close_idle_after(self, seconds, *, reset=False):
        """A connection on which the server says nothing for that long gets a FIN, or an RST."""
        self._idle_limit, self._resets = seconds, reset

    def silence_open_connections(self):
        for connection in self._connections:
            connection["silent"] = True

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _relay(self, from_client, to_client):
        state = {"request": "", "silent": False}
        self._connections.append(state)
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, asyncio.CancelledError):
            stack.callback(to_client.transport.abort)
            if self.refusing:
                return
            back = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            back.load_verify_locations(self.server.folder / "apiserver.crt")
            from_server, to_server = await asyncio.open_connection(
                "127.0.0.1", self.server.port, ssl=back
            )
            stack.callback(to_server.transport.abort)
            answers = asyncio.create_task(self._answers(from_server, to_client, state))
            stack.callback(answers.cancel)
            while data := await from_client.read(65536):
                if re.match(rb"[A-Z]+ /", data):
                    state["request"] = data.partition(b"\r\n")[0].decode()
                    if self.latency:
                        await asyncio.sleep(self.latency)
                if self._swallow and re.search(self._swallow, state["request"]):
                    self.swallowed += 1
                elif self._fail and re.search(self._fail, state["request"]):
                    self.failed += 1
                    self.failed_at.append(time.time())
                    to_client.write(self._failure)
                else:
                    to_server.write(data)

    async def _answers(self, from_server, to_client, state):
        with contextlib.suppress(OSError):
            while data := await self._read_unless_idle(from_server, to_client):
                while state["silent"] or (self._hold and re.search(self._hold, state["request"])):
                    await asyncio.sleep(0.01)
                if self._is_first_write(state["request"]):
                    break
                if self._lose and re.search(self._lose, state["request"]):
                    self._lose = None
                    self.lost += 1
                    break
                to_client.write(data)
        to_client.transport.abort()

    async def _read_unless_idle(self, from_server, to_client):
        try:
            async with asyncio.timeout(self._idle_limit):
                return await from_server.read(65536)
        except TimeoutError:
            self.closed_idle += 1
            if self._resets:
                at_once = struct.pack("ii", 1, 0)
                to_client.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, at_once
                )
            return b""
