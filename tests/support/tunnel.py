"""A loopback proxy that speaks HTTP CONNECT and SOCKS5, and reaches nothing but loopback."""

import re
import select
import socket
import threading
from base64 import b64decode
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _Relay(BaseRequestHandler):
    def handle(self):
        client = self.request
        if (hello := client.recv(4096))[0] == 5:
            client.sendall(b"\5\2")
            given = client.recv(4096)
            login = given[2 : 2 + given[1]] + b":" + given[3 + given[1] :]
            client.sendall(b"\1\0")
            port, accepted = int.from_bytes(client.recv(4096)[-2:]), b"\5\0\0\1" + bytes(6)
        else:
            login = b64decode(re.search(rb"Basic (\S+)", hello)[1])
            port, accepted = int(re.search(rb":(\d+) ", hello)[1]), b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.seen.append((login, port))
        with socket.create_connection(("127.0.0.1", port)) as target:
            client.sendall(accepted)
            while data := (side := select.select([client, target], [], [])[0][0]).recv(65536):
                (target if side is client else client).sendall(data)


class Tunnel(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port, self.seen = self.server_address[1], []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
