"""A stand-in for an outside service that handles only so many calls at once."""

import socketserver
import threading
import time
from collections import Counter


class Service(socketserver.ThreadingTCPServer):
    """A call is a line with the caller's process id. The answer is `y`, or `n` for a refusal."""

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, capacity=10_000, *, refuses=False):
        super().__init__(("127.0.0.1", 0), _Call)
        self.port = self.server_address[1]
        self.capacity, self.refuses = capacity, refuses
        self.slots, self.lock = threading.Semaphore(capacity), threading.Lock()
        self.open = threading.Event()
        """Calls hang while it is clear."""
        self.open.set()
        self.calling = Counter()
        """The calls in progress, queued or not, by process id."""
        self.seen = []
        """For each call, how many were in progress with it."""
        self.served = self.refused = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def answer(self, caller):
        with self.lock:
            self.seen.append(at_once := self.calling.total() + 1)
            if self.refuses and at_once > self.capacity:
                self.refused += 1
                return b"n"
            self.calling[caller] += 1
        with self.slots:
            self.open.wait()
            time.sleep(0.1)
        with self.lock:
            self.calling[caller] -= 1
            self.served += 1
        return b"y"


class _Call(socketserver.StreamRequestHandler):
    def handle(self):
        if caller := self.rfile.readline():
            self.wfile.write(self.server.answer(int(caller)))
