"""A loopback proxy between an API server and etcd, which makes the server's watch cache lag.

The server reads, writes and watches over the same HTTP/2 connections. The proxy tells the watches
apart as the streams that go on after a whole gRPC message, since any other call has only one.
"""

import contextlib
import socket
import threading

from kubeshard_cli.sandbox.waiting import reserved_port

_HEAD_BYTES = 9
_DATA = 0


class EtcdProxy:
    def __init__(self, etcd):
        self._etcd_port = int(etcd.url.rpartition(":")[2])
        self._port = reserved_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._is_holding = False
        self._connections = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", self._port))
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @contextlib.contextmanager
    def lagging(self):
        """Meanwhile no cache of the API server learns of any change."""
        self._is_holding = True
        try:
            yield
        finally:
            with self._lock:
                self._is_holding = False
                for client, held in self._connections:
                    with contextlib.suppress(OSError):
                        client.sendall(b"".join(held))
                    held.clear()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            etcd = socket.create_connection(("127.0.0.1", self._etcd_port))
            for each in (client, etcd):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _in_background(_requests, client, etcd)
            _in_background(self._answers, etcd, client)

    def _answers(self, etcd, client):
        held, unsent = [], {}  # by stream, the bytes that its first message still lacks
        self._connections.append((client, held))
        with client, etcd, etcd.makefile("rb") as frames:
            while len(head := frames.read(_HEAD_BYTES)) == _HEAD_BYTES:
                body, stream = frames.read(int.from_bytes(head[:3])), head[5:]
                is_event = head[3] == _DATA and unsent.get(stream) == 0
                if head[3] == _DATA and not is_event:
                    # A message starts with a flag and a length of four bytes.
                    unsent[stream] = unsent.get(stream, 5 + int.from_bytes(body[1:5])) - len(body)
                with self._lock:
                    if is_event and self._is_holding:
                        held.append(head + body)
                    else:
                        client.sendall(head + body)


def _requests(client, etcd):
    while data := client.recv(1 << 16):
        etcd.sendall(data)
    etcd.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    def until_closed():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()
